"""The commands that the manual and the example show, with the output that they show."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GREETER = ROOT / "examples/greeter"
ANN = "hello.greeter", "ann"


@pytest.fixture(autouse=True)
def greeter(folder):
    for name in ("greeter.py", "settings.toml"):
        shutil.copy(GREETER / name, folder)


@pytest.mark.parametrize("page", ["docs/workflows.md", "examples/greeter/README.md"])
def test_the_commands_of_a_page_print_what_it_shows(page, run):
    [session] = re.findall(r"```console\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    _, *commands = re.split(r"^\$ wowquery ", session, flags=re.MULTILINE)
    assert commands
    for command in commands:
        line, _, shown = command.partition("\n")
        outcome = run(*shlex.split(line), "--format", "table")
        assert outcome.out + outcome.err == shown


def test_the_manual_shows_the_examples_own_code():
    code = (GREETER / "greeter.py").read_text().partition("\n\n")[2]
    assert code in (ROOT / "docs/workflows.md").read_text()


def test_a_new_process_rebuilds_the_run(run, start):
    assert run("start", *ANN, "-", stdin='{"name": "Ann"}').json == {"version": 1, "position": 1}
    for greeting in ("Hi", "Welcome", "Bye"):
        assert run("signal", *ANN, "update_greeting", f'{{"greeting": "{greeting}"}}').json
    assert start("ask", *ANN, "count").communicate() == ("4\n", "")


def test_a_run_keeps_its_tenant_and_a_request_is_stored_once(run):
    options = "--tenant", "acme", "--request-id", "r"
    assert [run("start", *ANN, '{"name": "Ann"}', *options).json["version"] for _ in range(2)] == [1, 1]
    assert "give --tenant" in run("ask", *ANN, "count").refusal
    assert run("ask", *ANN, "greetings", '{"last": 1}', "--tenant", "acme").json == ["Hello Ann!"]
    trace = run("ask", *ANN, "__stack_trace", "--tenant", "acme", "--format", "table")
    assert trace.out.startswith("The run is waiting until a condition holds:\n  File ")


def test_a_mistake_names_its_cause(run):
    assert "there is no database" in run("ask", *ANN, "count").refusal
    assert "name: " in run("start", *ANN, '{"name": 1}').refusal
    assert "arguments are an object" in run("start", *ANN, '"Ann"').refusal
    assert run("start", *ANN, '{"name": "Ann"}').json
    assert "it takes update_greeting" in run("signal", *ANN, "update", '{"rate": 1.5}').refusal
    unknown = run("ask", *ANN, "cont").refusal
    assert "it has count, greetings" in unknown
    assert "--tenant" not in unknown
