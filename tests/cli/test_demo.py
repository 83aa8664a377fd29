import re
from pathlib import Path

from wowquery.demo.shop import commits


def test_the_demo_ignores_its_folder_and_shows_real_answers(run, folder, monkeypatch):
    Path("settings.toml").write_text("not toml")
    monkeypatch.setenv("WOW_QUERY_ENABLED", "false")
    shown = run("demo")
    assert (shown.status, shown.err) == (0, "")
    assert list(folder.iterdir()) == [folder / "settings.toml"]
    theirs = len({commit.id for commit in commits() if commit.tenant == "globex"})
    assert f"{{'globex': {theirs}, 'acme': 0}}" in shown.out
    assert "******0101" in shown.out
    assert "20255501" not in shown.out
    assert re.findall(r"order-1 +(\d) +customer-1 +(\w+)", shown.out) == [("1", "OPEN"), ("3", "SHIPPED")]
