from datetime import date, timedelta
from decimal import Decimal

import pytest

from tests.gateway.shop import NOW, PHONE, PIN, Address, Line, Order, Status, shop

ORDERS = {
    "a": Order(total=Decimal("10.50"), items=1, note="007", tags=["x", "y"], phone=PHONE, pin=PIN),
    "b": Order(
        Status.PAID,
        Decimal(200),
        items=7,
        weight=0.5,
        gift=True,
        placed=NOW,
        due=date(2025, 1, 31),
        takes=timedelta(seconds=90),
        address=Address("Oslo"),
        lines=[Line("12", 3)],
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def plane(folder):
    async with shop(ORDERS) as plane:
        yield plane


@pytest.fixture
def reader(plane):
    return plane.api.trusted()
