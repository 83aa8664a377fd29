"""The kit's tests of reading an aggregate as it was, at a version or at a time."""

from collections.abc import Awaitable
from typing import Any

from wowquery import Commit
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.orders import Added, Order, Paid, Placed, orders
from wowquery.testing.kit.specimens import utc


def _at(hour: int) -> Any:
    return utc(f"2025-01-01T{hour:02}:00")


COMMITS = [
    ("o", 10, Placed(5)),
    ("back", 10, Placed(1)),
    ("o", 12, Paid()),
    ("back", 14, Added(1)),
    ("back", 11, Added(1)),
]
READS: list[tuple[str, dict[str, Any], int | None]] = [
    ("o", {}, 2),
    ("o", {"at": _at(9)}, None),
    ("o", {"at": _at(10)}, 1),
    ("o", {"at": _at(11)}, 1),
    ("o", {"at": _at(12)}, 2),
    ("o", {"version": 1}, 1),
    ("o", {"version": 3}, None),
    ("o", {"min_version": 2}, 2),
    ("back", {"at": _at(12)}, 1),
    ("back", {"at": _at(14)}, 3),
    ("O", {}, None),
]
HISTORIES = [({}, [1, 2, 3]), ({"from_version": 2}, [2, 3]), ({"to_version": 2}, [1, 2]), ({"limit": 1}, [1])]


class HistoryCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_a_read_never_substitutes_another_version(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        commits = [Commit(id, [event], tenant=harness.tenant, time=_at(hour)) for id, hour, event in COMMITS]
        await plane.append_all(orders, commits)
        mine = harness.reader(plane).snapshots(orders)
        for id, when, version in READS:
            await harness.expect((id, when), _version(mine.get(id, **when)), version)
        assert (await mine.get("o", at=_at(11))).state == Order("OPEN", 5)
        for span, versions in HISTORIES:
            steps = await mine.history("back", **span)
            assert [(step.version, step.state.total) for step in steps] == [(it, it) for it in versions]
        impatient = await harness.plane(orders, query={"state": {"min-version-wait": "50ms"}})
        too_new = impatient.api.trusted(tenant=harness.tenant).snapshots(orders).get("o", min_version=3)
        await harness.expect("a version to come", too_new, Refused("wow.query.min-version-not-reached"))

    @case
    async def test_any_part_of_a_long_history_replays_few_commits(self, harness: Harness) -> None:
        harness.isolate()
        plane = await harness.plane(orders, query={"state": {"max-replay": 80}})
        events = [Placed(1), *[Added(1)] * 299]
        times = [_at(10)] * 200 + [_at(12)] + [_at(11)] * 99
        commits = [
            Commit("o", [it], tenant=harness.tenant, time=at) for it, at in zip(events, times, strict=True)
        ]
        await plane.append_all(orders, commits)
        mine = harness.reader(plane).snapshots(orders)
        for _ in ("as appended", "as rebuilt"):
            for version in (1, 64, 65, 128, 192, 299):
                assert (await mine.get("o", version=version)).state.total == version
            assert (await mine.get("o", at=_at(11))).state.total == 200
            assert [step.state.total for step in await mine.history("o", from_version=291)] == [
                *range(291, 301)
            ]
            await plane.rebuild(orders)


async def _version(row: Awaitable[Any]) -> int | None:
    found = await row
    return None if found is None else found.version
