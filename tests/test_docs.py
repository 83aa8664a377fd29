"""Runs the `python` blocks of the README and the manual. A block marked `python notest` is left out.

A page's blocks run in order in one namespace, in an empty folder, and may `await` at the top level.
"""

import ast
import asyncio
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info.strip() == "python":
            # Padded, so that a traceback gives the line in the page.
            source = "\n" * (token.map[0] + 1) + token.content
            yield compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    for name in [name for name in os.environ if name.startswith("WOW_")]:
        monkeypatch.delenv(name)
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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_examples_of_a_page_run(page, run):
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
