from importlib.metadata import entry_points

from tests.stores.matrix import MARK, PAGE, STORES, current_page
from wowquery.wiring.plugins import GROUP


def test_the_matrix_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert MARK in page
    assert page == current_page(), "run: python -m tests.stores.matrix"


def test_the_matrix_has_every_store():
    shipped = {plugin.load() for plugin in entry_points(group=GROUP) if plugin.dist.name == "wowquery"}
    assert shipped == {store for store, _ in STORES.values()}
