import pytest

from tests.plugins.sql.shop import plane_on, save
from wowquery import SettingsError
from wowquery_sql.sqlite import database


async def test_a_file_on_a_network_share_is_not_written(tmp_path, monkeypatch):
    share, table = tmp_path.resolve() / "my share", tmp_path / "mounts"
    (share / "local").mkdir(parents=True)
    spelt = str(share).replace(" ", r"\040")
    table.write_text(f"/dev/a / ext4 rw 0 0\nnas:/ {spelt} nfs4 rw 0 0\n/dev/b {spelt}/local xfs rw 0 0\n")
    monkeypatch.setattr(database, "MOUNT_TABLE", table)
    with pytest.raises(SettingsError, match=r"network share \(nfs4\)"):
        await plane_on(f"sqlite:///{share}/shop.db").open()
    async with plane_on(f"sqlite:///{share}/local/shop.db") as plane:
        assert (await save(plane, "a")).version == 1
