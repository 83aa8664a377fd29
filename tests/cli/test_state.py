import pytest

from tests.cli.lines import added, line, written


@pytest.fixture
def state(run, load):
    load(
        written("a", tenant="x", time="2025-01-01T10:00:00Z"),
        added("a", 2, tenant="x", time="2025-01-01T12:00:00Z", operator="clerk-1"),
        line("a", "Tagged", {"tag": "red"}, tenant="x", owner="customer-1"),
        line("a", "Removed", tenant="x"),
    )
    return lambda *options: run("state", "desk.note", "a", "--tenant", "x", *options)


def changes(outcome):
    return {
        it["version"]: [tuple(change.values()) for change in it["changes"]] for it in outcome.json["commits"]
    }


def test_each_commit_shows_what_it_changed_masked(state):
    assert changes(state()) == {
        1: [
            ("state.text", None, "text"),
            ("state.amount", None, 1),
            ("state.phone", None, "******1234"),
            ("state.tags", None, []),
        ],
        2: [("state.amount", 1, 3)],
        3: [("state.tags.0", None, "red"), ("ownerId", None, "customer-1")],
        4: [("deleted", False, True)],
    }
    table = state("--format", "table")
    assert ["2", "2025-01-01", "12:00:00Z", "Added", "state.amount", "1", "→", "3"] in table.rows
    assert "by clerk-1" in table.out
    assert "555000" not in state().out + table.out


def test_a_part_of_the_timeline_is_compared_with_what_came_before(state):
    assert changes(state("--from-version", "2", "--to-version", "2")) == {2: [("state.amount", 1, 3)]}


def test_one_state_is_read_at_a_version_or_a_time(state):
    assert state("--version", "2").json["state"]["amount"] == 3
    assert ["state.amount", "1"] in state("--at", "2025-01-01T11:00:00Z", "--format", "table").rows
    assert "at version 9" in state("--version", "9").refusal
    assert "only one" in state("--version", "1", "--to-version", "2").refusal


@pytest.mark.usefixtures("state")
def test_a_missing_tenant_is_pointed_out(run):
    assert "give --tenant" in run("state", "desk.note", "a").refusal
