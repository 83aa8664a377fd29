from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import httpx
import pytest
from fastapi import FastAPI

from tests.model.models import KINDS, define, model_of, record_of
from wowquery.model.markers import Sensitive
from wowquery.model.results import Page, Snapshot


@pytest.mark.parametrize("annotated", [False, True])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_page_can_be_returned_from_a_route(kind, annotated):
    cls = define(kind, phone=Annotated[str, Sensitive()])
    model, app = model_of(cls), FastAPI()
    page = Page(model.snapshots.rows([record_of(model, cls(phone="555"))], False), 1, True)
    app.get("/", response_model=Page[Snapshot[cls]] if annotated else None)(lambda: page)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        answer = (await client.get("/")).json()
    row = answer["items"][0]
    assert (answer["total"], row["state"], row["operator"]) == (1, {"phone": "***"}, {"id": "ann"})
    assert row["last_event_time"].startswith("1970-01-01T00:00:02")
    assert "/" in app.openapi()["paths"]


@pytest.mark.parametrize("annotated", [False, True])
async def test_a_route_sends_decimals_bytes_and_zones_whole(annotated):
    cls = define("dataclass", total=Decimal, blob=bytes, zone=ZoneInfo)
    model, app = model_of(cls), FastAPI()
    state = cls(Decimal("1234567890.123456789010"), b"\xff", ZoneInfo("Asia/Tokyo"))
    [row] = model.snapshots.rows([record_of(model, state)], False)
    app.get("/", response_model=Snapshot[cls] if annotated else None)(lambda: row)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        answer = (await client.get("/")).json()
    assert answer["state"] == {"total": "1234567890.123456789010", "blob": "/w==", "zone": "Asia/Tokyo"}
