from typing import Annotated

import httpx
import pytest
from fastapi import FastAPI

from tests.model.models import KINDS, define, model_of, record_of
from wowquery.model.markers import Sensitive
from wowquery.model.rows import Page, Snapshot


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
