"""What a user's type checker sees of a handler and its commit."""

from tests.type_checking import assert_well_typed

PROGRAM = """
from datetime import datetime
from typing import assert_type

from wowquery import Committed, QueryPlane, Rescoped

plane = QueryPlane()

@plane.subscribe("mailer", ["shop.order"], on_error="park")
async def mail(commit: Committed) -> None:
    assert_type((commit.id, commit.tenant, commit.time), tuple[str, str, datetime])
    await plane.append("shop.letter", commit.id, commit.events, tenant=commit.tenant, owner=commit.owner)

async def as_a_source_gives_them() -> None:
    await mail(Committed(7, [], version=1))
    await mail(Rescoped(7, [], version=1, tenant=8, time=None))

plane.subscribe("printer", ["shop.order"], start="end")  # type: ignore[arg-type]
"""


def test_a_delivered_commit_has_a_tenant_a_time_and_an_id_that_is_text(tmp_path):
    assert_well_typed(PROGRAM, tmp_path)
