import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "wowquery", *sorted(init.parent for init in ROOT.glob("plugins/*/__init__.py"))]
HEAVY = {
    *("asyncpg", "duckdb", "elasticsearch", "motor", "psycopg", "pymongo", "sqlite3"),
    *("dependency_injector", "dynaconf", "opentelemetry", "pydantic"),
    *("rich", "sqlalchemy", "starlette", "temporalio", "typer"),
}


def run(*command, folder):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("WOW_", "PYTHON"))
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either is noticed."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def test_importing_the_package_loads_no_driver_or_framework(tmp_path):
    loaded = run(sys.executable, "-c", "import sys, wowquery; print(*sys.modules)", folder=tmp_path).split()
    assert "wowquery" in loaded
    assert not HEAVY.intersection(loaded)


def test_the_import_contracts_cover_every_plugin():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    core, *plugins = (package.name for package in PACKAGES)
    _, from_plugins, from_core = linter["contracts"][:3]
    assert set(linter["root_packages"]) == {core, *plugins}
    assert set(from_plugins["source_modules"]) == set(from_core["forbidden_modules"]) == set(plugins)


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_core_and_the_plugins(wheel):
    expected = {
        file.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_installed_wheel_runs_the_demo_from_any_folder(wheel, tmp_path):
    programs, elsewhere = tmp_path / "venv/bin", tmp_path / "elsewhere"
    elsewhere.mkdir()
    run(sys.executable, "-m", "venv", programs.parent, folder=tmp_path)
    run(programs / "pip", "install", "--no-compile", wheel, folder=tmp_path)
    assert run(programs / "wowquery", "demo", folder=elsewhere).strip()
    assert not any(elsewhere.iterdir())
