"""Holds the README and the manual to the product.

A page's `python` blocks run in order in one namespace, in an empty folder, and may `await` at the top level.
A block marked `python notest` is left out.
"""

import ast
import asyncio
import inspect
import re
import sys
from types import ModuleType
from urllib.parse import urlsplit

import pytest

from tests.manual import PAGES, ROOT, fences, name, tokens
from wowquery import load_settings
from wowquery.model.dataset_file import datasets_in


def blocks(page):
    for token in fences(page, "python"):
        # Padded, so that a traceback gives the line in the page.
        source = "\n" * (token.map[0] + 1) + token.content
        yield compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    # A real module, because dataclasses and type hints look their names up in it.
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def run(page):
        # The loop runs only for blocks that await, so that the others may block or call asyncio.run.
        with asyncio.Runner() as runner:
            for code in blocks(page):
                outcome = eval(code, vars(module))
                if code.co_flags & inspect.CO_COROUTINE:
                    runner.run(outcome)

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=name)
def test_the_examples_of_a_page_run(page, run):
    if page.name == "temporal.md":
        pytest.skip("it needs a server and a worker, and is run with the tests of Temporal")
    if page.name == "following-dcb.md":
        pytest.importorskip("eventsourcing.dcb", reason="the library has it from 9.5")
    run(page)


def test_a_wrong_example_fails_at_its_line(run, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\n"
        "```python notest\nraise SystemExit\n```\n"
        "```python\nassert await asyncio.sleep(0, 1) == 2\n```\n"
    )
    with pytest.raises(AssertionError) as caught:
        run(page)
    assert (caught.traceback[-1].path, caught.traceback[-1].lineno + 1) == (page, 8)


def anchors(page):
    found = tokens(page)
    headings = (found[index + 1].content for index, it in enumerate(found) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for part in (part for token in tokens(page) for part in token.children or ()):
        link = urlsplit(part.attrs.get("href") or part.attrs.get("src") or "")
        target = page.parent / (link.path or page.name)
        if not link.scheme and not (
            target.exists() and (not link.fragment or link.fragment in anchors(target))
        ):
            yield link.geturl()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_of_a_page_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_picture_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `It` is\n\n[a](#it-is) [b](page.md#not) ![c](no.png)\n\n| x |\n|---|\n| [d](no.md) |\n"
    )
    assert list(broken_links(page)) == ["page.md#not", "no.png", "no.md"]


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [name(page) for page in ROOT.glob("docs/*.md") if f"({name(page)})" not in listed] == []


def test_the_files_in_the_table_of_where_a_change_goes_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = page.partition("## Where a change goes")[2].partition("\n## ")[0]
    paths = re.findall(r"`([\w.]+/[\w./-]*)`", table)
    assert len(paths) > 30
    assert [it for it in paths if not (ROOT / it).exists() and not (ROOT / "wowquery" / it).exists()] == []


def test_the_settings_that_pages_show_are_accepted(tmp_path):
    shown = [it.content for page in PAGES for it in fences(page, "toml") if it.content.startswith("[wow")]
    assert shown
    file = tmp_path / "shown.toml"
    for content in shown:
        file.write_text(content, encoding="utf-8")
        settings = load_settings(file, environ={"WOW_STORES__REPORTS__URL": "memory://"})
        assert str(file) in settings.origins.values()


def test_the_dataset_file_that_the_manual_shows_is_accepted(tmp_path):
    [shown] = fences(ROOT / "docs/datasets.md", "json")
    (tmp_path / "wow/dataset").mkdir(parents=True)
    (tmp_path / "wow/dataset/shop.visit.json").write_text(shown.content, encoding="utf-8")
    assert [dataset.name for dataset in datasets_in(tmp_path)] == ["shop.visit"]
