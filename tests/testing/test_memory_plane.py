import subprocess
import sys
from datetime import UTC, datetime

from wowquery import F
from wowquery.testing import memory_plane
from wowquery.testing.kit.orders import Placed, orders

WITHOUT_THE_EXTRA = """
import sys
sys.modules["pytest"] = sys.modules["hypothesis"] = None
from wowquery.testing import memory_plane
memory_plane([])
from wowquery.testing import StoreContract
"""


async def test_it_is_fresh_and_ignores_files_and_variables(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("not TOML")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WOW_QUERY_ENABLED", "false")
    for _ in range(2):
        async with memory_plane([orders]) as plane:
            await plane.append(orders, "o", [Placed(1)], expected_version=0)
            assert await plane.api.trusted().snapshots(orders).count() == 1
    assert [path.name for path in tmp_path.iterdir()] == ["settings.toml"]


async def test_its_clock_dates_commits_and_relative_filters():
    now = datetime(2001, 2, 3, tzinfo=UTC)
    async with memory_plane([orders], clock=lambda: now) as plane:
        await plane.append(orders, "o", [Placed(1)])
        snapshots = plane.api.trusted().snapshots(orders)
        assert (await snapshots.first(F.last_event_time.today())).last_event_time == now
        now = now.replace(day=4)
        assert await snapshots.count(F.last_event_time.today()) == 0


async def test_overrides_apply_beside_its_store():
    overrides = {"wow": {"query": {"max_queued": 3}, "stores": {"main": {"prefix": "mine_"}}}}
    async with memory_plane([orders], overrides=overrides) as plane:
        main = plane.settings.stores["main"]
        assert (plane.settings.query.max_queued, main.prefix, main.scheme) == (3, "mine_", "memory")


def test_only_the_kit_needs_the_testing_extra():
    result = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA], capture_output=True, text=True)
    assert "line 6" in result.stderr
    assert "install `wowquery[testing]`" in result.stderr
