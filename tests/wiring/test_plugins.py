"""Stores are found among whatever else is installed."""

import subprocess
import sys

import pytest

from wowquery import SettingsError
from wowquery.stores.memory import MemoryStore
from wowquery.wiring.plugins import Plugins


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry_point, module="", name="neighbour"):
        (metadata := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[wowquery.stores]\n{entry_point}\n")
        (tmp_path / "neighbour.py").write_text(module)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("neighbour", None)


def test_a_plane_opens_once_the_backport_of_importlib_metadata_is_imported(tmp_path):
    program = "import importlib_metadata, wowquery.cli; wowquery.cli.main()"
    done = subprocess.run([sys.executable, "-c", program, "demo"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("entry_point", "module", "message"),
    [
        ("odd = neighbour:Odd", "import absent_driver", "No module named 'absent_driver'"),
        ("odd = neighbour:Odd [fast]", "from json import newer", r"'newer'.*`neighbour\[fast\]`"),
        ("odd = neighbour:Odd", "1 / 0", "neighbour:Odd, of neighbour, raised ZeroDivisionError"),
        ("odd = neighbour:Odd", "", "raised AttributeError"),
        ("odd = neighbour:Odd", "class Odd: ...", "does not extend wowquery.spi.Store"),
        ("odd = not a reference", "", "neighbour"),
        ("odd", "", "the entry points of neighbour cannot be read"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_no_other(install, entry_point, module, message):
    install(entry_point, module)
    plugins = Plugins()
    assert plugins.store_type("main", "memory") is MemoryStore
    with pytest.raises(SettingsError, match=rf"wow\.stores\.other\.url.*{message}"):
        plugins.store_type("other", "odd")


def test_a_package_that_has_lost_its_metadata_stops_no_store(install, tmp_path):
    install("odd")
    (tmp_path / "neighbour-1.0.dist-info/METADATA").unlink()
    assert Plugins().store_type("main", "memory") is MemoryStore
    with pytest.raises(SettingsError, match=r"entry points of a package in .* cannot be read"):
        Plugins().store_type("main", "odd")


def test_the_order_of_the_path_does_not_choose_between_two_plugins(install):
    install("sqlite = wowquery.stores.memory:MemoryStore")
    with pytest.raises(SettingsError, match="both neighbour and wowquery serve 'sqlite'"):
        Plugins().store_type("main", "sqlite")


def test_a_package_that_is_on_the_path_twice_counts_where_it_is_first(install):
    install("sqlite = wowquery.stores.memory:MemoryStore", name="wowquery")
    assert Plugins().store_type("main", "sqlite") is MemoryStore


@pytest.mark.parametrize(("scheme", "start"), [("https", r"elasticsearch\+https"), ("http", "elasticsearch")])
def test_a_web_address_is_told_its_scheme(scheme, start):
    with pytest.raises(SettingsError, match=f"write {start}:// in place of {scheme}://"):
        Plugins().store_type("search", scheme)
