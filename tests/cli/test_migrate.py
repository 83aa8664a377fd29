"""What it does to the stores of an earlier release is in tests/migration."""

from tests.cli.lines import added, written


def test_it_makes_the_tables_that_the_settings_forbid_others_to_make(run, load, monkeypatch):
    monkeypatch.setenv("WOW_STORES_MAIN_URL", "sqlite:///notes.db")
    monkeypatch.setenv("WOW_STORES_MAIN_DDL", "validate")
    assert "is missing" in load(written("a")).refusal

    assert run("migrate").json == {"migrated": [], "commits": {"desk.note": 0}}
    assert load(written("a"), added("a")).status == 0
    assert run("migrate", "--format", "table").out == (
        "No store held an older format.\ndesk.note is ready, with 2 commits.\n"
    )


def test_it_builds_copies_where_no_follower_runs(run, load, folder):
    load(written("a"), added("a"))
    with (folder / "settings.toml").open("a") as settings:
        settings.write(
            'follow = false\nddl = "none"\nstores.main.url = "sqlite:///wowquery.db"\n'
            'stores.copy.url = "sqlite:///copy.db"\naggregates."desk.note".query.snapshot.store = "copy"\n'
        )
    assert run("migrate").status == 0
    [status] = run("status").json
    assert (status["commits"], status["lag"]) == (2, 0)
    assert "copy" in {each["store"] for each in status["stores"]}
