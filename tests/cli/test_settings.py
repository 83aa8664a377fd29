from importlib.metadata import version
from pathlib import Path

import pytest


def values(outcome):
    return {it["key"]: (it["value"], it["origin"]) for it in outcome.json}


def test_config_gives_origins_hides_passwords_and_needs_no_models(run, monkeypatch):
    Path("settings.toml").write_text('[wow.stores.main]\nurl = "postgresql://shop:hunter2@db.invalid/shop"\n')
    monkeypatch.setenv("WOW_QUERY_MAX_WAIT", "1s")
    listed = run("config")
    assert values(listed)["wow.follow"] == ("true", "default")
    assert "WOW_QUERY_MAX_WAIT" in values(listed)["wow.query.max-wait"][1]
    assert "settings.toml" in values(listed)["wow.stores.main.url"][1]
    assert "hunter2" not in listed.out + run("config", "--format", "table").out
    assert list(values(run("config", "--changed"))) == ["wow.query.max-wait", "wow.stores.main.url"]


def test_settings_and_profiles_go_before_or_after_the_command(run):
    Path("other.toml").write_text('[wow]\nddl = "none"\n')
    Path("other.ci.toml").write_text("[wow]\nfollow = false\n")
    for arguments in (
        ["--settings", "other.toml", "--profile", "ci", "config"],
        ["config", "--settings", "other.toml", "--profile", "ci"],
        ["--profile", "ci", "config", "--settings=other.toml"],
    ):
        assert list(values(run(*arguments, "--changed"))) == ["wow.follow", "wow.ddl"]


def test_faults_in_the_settings_are_listed_one_to_a_line(run):
    Path("settings.toml").write_text('[wow]\nfolow = true\nddl = "maybe"\n')
    assert len(run("config").refusal.splitlines()) == 3


def test_wiring_says_why_a_part_is_missing_and_opens_nothing(run, monkeypatch):
    monkeypatch.setenv("WOW_QUERY_COUNT_CACHE_ENABLED", "false")
    parts = {it["part"]: (it["wired"], it["why"]) for it in run("wiring").json}
    assert parts["count cache"] == (False, "wow.query.count-cache.enabled is off")
    assert parts["aggregate desk.note"][0] is True
    assert ["count", "cache", "no"] in [row[:3] for row in run("wiring", "--format", "table").rows]
    assert not Path("wowquery.db").exists()


def test_a_read_in_the_wrong_folder_leaves_nothing_behind(run, folder):
    for command in ("query", "explain", "status", "rebuild"):
        assert "there is no database at" in run(command, "desk.note").refusal
    assert "there is no database at" in run("state", "desk.note", "a").refusal
    assert "there are desk.note" in run("query", "desk.not").refusal
    Path("settings.toml").unlink()
    assert "--settings FILE" in run("query", "desk.note").refusal
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("command", [("status",), ("query", "desk.note")])
def test_a_folder_without_settings_is_named(run, folder, command):
    (folder / "settings.toml").unlink()
    assert f"No settings were found in {folder}" in run(*command).refusal


def test_the_version_is_shown(run):
    assert run("--version").rows == [["wowquery", version("wowquery")]]
