"""`nox` runs every check, `nox -s quick` those that need no server, and `nox -s bench` the benchmark."""

import os
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
# The lowest versions have no wheels for later Pythons, so `lowest` is skipped where there are only those.
nox.options.error_on_missing_interpreters = False
nox.options.default_venv_backend = "uv|virtualenv"

PYPROJECT = nox.project.load_toml("pyproject.toml")
# Each worker starts servers of its own, and often waits for them, so there is one more than there are cores.
PYTEST = ["pytest", f"--numprocesses={(os.cpu_count() or 1) + 1}", "--maxprocesses=4"]
# Files are handed out in the order that `tests/conftest.py` gives them.
PYTEST += "--dist=loadfile", "--no-loadscope-reorder"
QUICK = "-m", "not server and not slow"
# They judge timeouts, so no other test runs beside them. MongoDB yields the processor a thousand times in
# one large write, and beside busy processes that write takes a hundred times as long.
TIMEOUT_TESTS = "tests/admission/test_bursts.py", "tests/faults/test_faults.py"
# What wowquery does with its own data. The SQL stores' contract takes the same code through the libraries.
CORE_LOGIC_TESTS = (
    *("admission", "copying", "faults", "forgetting", "log", "projections", "sources", "subscriptions"),
    *("api/test_typing.py", "language/test_typing.py"),
    *("cli/test_import_again.py", "cli/test_import_erased.py"),
    *("changes/test_any_change.py", "planning/aggregation/test_periods.py", "stores/memory/test_contract.py"),
    *("changes/test_starting.py", "examples/test_key_value_store.py", "stores/memory/test_oracle.py"),
    *("plugins/eventsourcing/test_killing.py", "testing/test_kit.py"),
)
# Enough to take each driver through connecting, writing, reading and failing.
DRIVER_TESTS = (
    "sql/test_contract.py",
    "sql/**/test_postgresql*.py",
    "eventsourcing/test_django.py",
    "eventsourcing/test_following.py",
    "eventsourcing/test_settings.py",
    "mongo/test_errors.py",
    "mongo/test_faults.py",
    "mongo/test_hosted.py",
    "elasticsearch/test_connecting.py",
    "elasticsearch/test_errors.py",
    "temporal/test_temporal.py",
)


def install(session: nox.Session, group: str, *more: str) -> None:
    extras = ",".join(PYPROJECT["project"]["optional-dependencies"])
    session.install("-e", f".[{extras}]", *nox.project.dependency_groups(PYPROJECT, group), *more)


def lowest_pins() -> list[str]:
    """Of what wowquery requires, and of what users put beside it."""
    project = PYPROJECT["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    required = *project["dependencies"], *extras, *nox.project.dependency_groups(PYPROJECT, "peers")
    return [each.replace(">=", "==", 1) for each in required]


def lint(session: nox.Session) -> None:
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(reuse_venv=True)
def check(session: nox.Session) -> None:
    """Lint, types, layers and all tests. Arguments go to pytest."""
    install(session, "dev")
    lint(session)
    if session.posargs:
        session.run(*PYTEST, *session.posargs)
    else:
        session.run(*PYTEST, *(f"--ignore={path}" for path in TIMEOUT_TESTS))
        session.run("pytest", *TIMEOUT_TESTS)


@nox.session(reuse_venv=True, python=PYPROJECT["project"]["requires-python"].removeprefix(">="))
def lowest(session: nox.Session) -> None:
    """The quick tests that rest on libraries, and a few on each server, with the lowest versions allowed."""
    # eventsourcing-django allows no eventsourcing above 9.4, so it is tested here.
    install(session, "test", *lowest_pins(), "eventsourcing-django>=0.6")
    session.run(*PYTEST, *QUICK, *(f"--ignore=tests/{path}" for path in CORE_LOGIC_TESTS))
    files = [file for pattern in DRIVER_TESTS for file in Path("tests/plugins").glob(pattern)]
    session.run(*PYTEST, "-m", "server", *files)


@nox.session(reuse_venv=True)
def extensions(session: nox.Session) -> None:
    """The tests of eventsourcing-sqlalchemy, which allows neither the newest versions nor the lowest."""
    install(session, "test", "eventsourcing-sqlalchemy>=1")
    session.run("pytest", "tests/plugins/eventsourcing/test_sqlalchemy.py")


@nox.session(reuse_venv=True, default=False)
def quick(session: nox.Session) -> None:
    """As `check`, without the tests that start a server or are marked slow."""
    install(session, "dev")
    lint(session)
    session.run(*PYTEST, *QUICK, *session.posargs)


@nox.session(reuse_venv=True, default=False)
def bench(session: nox.Session) -> None:
    """Measure wowquery beside its peers. Arguments go to the benchmark."""
    install(session, "test")
    session.run("python", "-m", "benchmarks", *session.posargs)
