"""`nox` runs every check, `nox -s quick` those that need no server, and `nox -s bench` the benchmark."""

import nox

nox.needs_version = ">=2025.2.9"

PYPROJECT = nox.project.load_toml("pyproject.toml")
# Each worker starts servers of its own.
PYTEST = "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"


def install(session: nox.Session, group: str) -> None:
    extras = ",".join(PYPROJECT["project"]["optional-dependencies"])
    session.install("-e", f".[{extras}]", *nox.project.dependency_groups(PYPROJECT, group))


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
    session.run(*PYTEST, *session.posargs)


@nox.session(reuse_venv=True, default=False)
def quick(session: nox.Session) -> None:
    """The same, without the tests that start a server or are marked slow."""
    install(session, "dev")
    lint(session)
    session.run(*PYTEST, "-m", "not server and not slow", *session.posargs)


@nox.session(reuse_venv=True, default=False)
def bench(session: nox.Session) -> None:
    """Measure wowquery beside its peers. Arguments go to the benchmark."""
    install(session, "test")
    session.run("python", "-m", "benchmarks", *session.posargs)
