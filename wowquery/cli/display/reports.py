"""The tables of `explain`, `config`, `wiring` and `status`.

Catalogs, their entries, and the results of a run.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wowquery.catalog.entries import CatalogEntry
from wowquery.cli.display.answers import records_table
from wowquery.cli.display.console import cell, counted, new_table, note, plain, show
from wowquery.cli.tabular import OutputColumn
from wowquery.gateway.explain import Explanation
from wowquery.model.codec.exact import encode_json
from wowquery.repository.status import ModelStatus
from wowquery.settings import Setting

if TYPE_CHECKING:
    from wowquery.wiring.report import Wiring

_MOST_SET_ASIDE = 10


def show_explanation(explanation: Explanation) -> None:
    sections = {
        "Query": explanation.query.split("\n"),
        "Statement": (explanation.statement or "").split("\n"),
        "Plan": explanation.plan or (),
    }
    for title, lines in sections.items():
        show(plain(title, "bold"), *(plain(f"  {line}") for line in lines), "", wrap=False)
    if not explanation.scans:
        show(plain("It needs no other index.", "green"))
    elif explanation.index is None:
        show(plain("It scans, and no index would help.", "yellow"))
    else:
        index = encode_json(explanation.index).decode()
        show(plain(f"It scans. An index would help: indexes=[{index}]", "yellow"), wrap=False)


def show_settings(settings: Sequence[Setting]) -> None:
    made = new_table("key", "value", "origin")
    for it in settings:
        style, origin = ("", "dim") if it.origin == "default" else ("bold", "green")
        made.add_row(plain(it.key, style), plain(it.value, style), plain(it.origin, origin))
    show(made if settings else note("All at their defaults"))


def show_wiring(parts: Sequence["Wiring"]) -> None:
    made = new_table("part", "wired", "why")
    for it in parts:
        made.add_row(
            plain(it.part), plain("yes", "green") if it.wired else plain("no", "yellow"), plain(it.why)
        )
    show(made)


def show_status(statuses: Sequence[ModelStatus]) -> None:
    made, remarks = (
        new_table("model", "commits", "store", "generation", "position", "lag", right=[1, 4, 5]),
        [],
    )
    for status in statuses:
        if (source := status.source) is not None:
            position = encode_json(source.position).decode()
            behind = f"{status.model} is {source.lag:,} behind its source, at {position}"
            remarks.append(plain(behind, "yellow" if source.lag else "green"))
            if source.error:
                remarks.append(plain(f"{status.model} from its source: {source.error}", "red"))
        for it in status.stores:
            lag = plain(str(it.lag), "red" if it.error else "yellow" if it.lag else "green")
            made.add_row(
                *map(cell, (status.model, status.commits, it.store, it.generation, it.position)), lag
            )
            if it.error:
                remarks.append(plain(f"{status.model} in {it.store}: {it.error}", "red"))
            if it.unkeyed:
                unkeyed = f"{status.model} in {it.store}: values that compare as null: {it.unkeyed:,}"
                remarks.append(plain(unkeyed, "yellow"))
        remarks += [plain(line, "red") for line in _set_aside(status)]
    show(made, *remarks)


def _set_aside(status: ModelStatus) -> Iterator[str]:
    if total := status.set_aside_total:
        yield f"{status.model} has {total:,} aggregate{'s' * (total != 1)} set aside:"
    for it in status.set_aside[:_MOST_SET_ASIDE]:
        yield f"  tenant {it.tenant!r}, id {it.id!r}, version {it.version}: {it.reason}"
    if total > _MOST_SET_ASIDE:
        yield f"  and {total - _MOST_SET_ASIDE:,} more"


_LISTED = "name", "reads", "writes", "broken", "id", "label", "type", "model", "placeholders"


def show_listing(listed: Sequence[dict[str, Any]]) -> None:
    if not listed:
        show(note("There are none"))
        return
    made = new_table(*(names := [name for name in _LISTED if name in listed[0]]))
    for each in listed:
        made.add_row(*(plain(_text(each[name])) for name in names))
    show(made, *(plain(f"{each['id']}: {each['error']}", "red") for each in listed if each.get("error")))


def show_entry(entry: CatalogEntry) -> None:
    made = new_table("field", "value")
    for name in ("id", "label", "description", "model", "type", "placeholders"):
        made.add_row(plain(name), plain(_text(getattr(entry, name))))
    show(made, plain(""), *(plain(line) for line in (entry.query or "").expandtabs().strip().splitlines()))


def show_results(results: Sequence[Any]) -> None:
    rows = [each if isinstance(each, dict) else {"answer": each} for each in results]
    paths = dict.fromkeys(path for row in rows for path in _paths(row))
    columns = [
        OutputColumn(path) for path in sorted(paths, key=lambda path: path[0] not in ("aggregateId", "state"))
    ]
    show(*(records_table(columns, rows) if rows else ()), note(counted(len(rows), "result")))


def _paths(row: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, value in row.items():
        if isinstance(value, dict) and value:
            yield from ((name, *path) for path in _paths(value))
        elif value is not None:
            yield (name,)


def _text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
