"""Catalogs, their entries, and the results of a run."""

from collections.abc import Iterator, Sequence
from typing import Any

from wowquery.catalog.entries import CatalogEntry
from wowquery.cli.columns import Column
from wowquery.cli.display.console import counted, note, plain, show, table
from wowquery.cli.display.records import records

_LISTED = "name", "reads", "writes", "broken", "id", "label", "type", "model", "placeholders"


def show_listing(listed: Sequence[dict[str, Any]]) -> None:
    if not listed:
        show(note("There are none"))
        return
    made = table(*(names := [name for name in _LISTED if name in listed[0]]))
    for each in listed:
        made.add_row(*(plain(_text(each[name])) for name in names))
    show(made, *(plain(f"{each['id']}: {each['error']}", "red") for each in listed if each.get("error")))


def show_entry(entry: CatalogEntry) -> None:
    made = table("field", "value")
    for name in ("id", "label", "description", "model", "type", "placeholders"):
        made.add_row(plain(name), plain(_text(getattr(entry, name))))
    show(made, plain(""), *(plain(line) for line in (entry.query or "").expandtabs().strip().splitlines()))


def show_results(results: Sequence[Any]) -> None:
    rows = [each if isinstance(each, dict) else {"answer": each} for each in results]
    paths = dict.fromkeys(path for row in rows for path in _paths(row))
    columns = [
        Column(path) for path in sorted(paths, key=lambda path: path[0] not in ("aggregateId", "state"))
    ]
    show(*(records(columns, rows) if rows else ()), note(counted(len(rows), "result")))


def _paths(row: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, value in row.items():
        if isinstance(value, dict) and value:
            yield from ((name, *path) for path in _paths(value))
        elif value is not None:
            yield (name,)


def _text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
