import ast
import tomllib
from pathlib import Path

import pytest

from examples.key_value_store import test_key_value_store as example

EXAMPLE = Path(example.__file__).parent


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    """What `pip install` leaves of the example's `pyproject.toml`."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, entry_points)] = project["entry-points"].items()
    (metadata := tmp_path / "site/key_value_store-0.1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {project['name']}\n")
    lines = [f"[{group}]", *(f"{scheme} = {store}" for scheme, store in entry_points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.syspath_prepend(EXAMPLE)


@pytest.mark.slow
class TestExample(example.TestKeyValueStore):
    pass


def test_it_imports_only_the_public_interface():
    tree = ast.parse((EXAMPLE / "key_value_store.py").read_text())
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    ours = {module for module in imported if module.startswith("wowquery")}
    assert ours == {"wowquery", "wowquery.spi.plan", "wowquery.spi.store"}
