"""The server refuses a row that is older than its aggregate's tombstone, as a redacted one's commits are."""

from tests.forgetting.people import Issued, invoices, plane_at, renaming, states
from wowquery import Commit, F
from wowquery.projections import batch_applier


async def test_a_copy_that_is_built_after_a_redaction_has_the_aggregate(copy, monkeypatch):
    async with plane_at(copy.log_url) as plane:
        await plane.append_all(invoices, 2 * [Commit("i", [Issued("ash")])])
        await plane.redact(invoices, "i", renaming("ash"))
        await plane.append(invoices, "j", [Issued("beech")])
    monkeypatch.setattr(batch_applier, "BATCH_SIZE", 1)
    async with plane_at(copy.log_url, copy={"url": copy.url, "prefix": copy.prefix, "replicas": 0}) as plane:
        assert await states(plane, strong=True) == {"i": ("nobody", 2), "j": ("beech", 1)}
        assert await plane.api.trusted().snapshots(invoices).count(F.search("ash")) == 0
