import secrets

import pytest

from wowquery.subscriptions import deliverer


@pytest.fixture
def memory_url():
    return f"memory://{secrets.token_hex()}"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(deliverer, "FIRST_PAUSE", 0.002)
