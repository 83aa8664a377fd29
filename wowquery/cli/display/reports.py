"""Draws what `explain`, `config`, `wiring`, `status`, `subscriptions` and `catalog` report."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wowquery.catalog.entries import CatalogEntry
from wowquery.cli.display.answers import records_table
from wowquery.cli.display.console import cell, counted, new_table, note, plain, show
from wowquery.cli.tabular import OutputColumn
from wowquery.gateway.explain import Explanation
from wowquery.model.codec.exact import encode_json
from wowquery.repository.status import ModelStatus
from wowquery.repository.subscription_status import SubscriptionStatus
from wowquery.settings import Setting

if TYPE_CHECKING:
    from wowquery.wiring.report import Wiring

_MAX_SET_ASIDE_SHOWN = 10
_LISTING_COLUMNS = "name", "reads", "writes", "broken", "id", "label", "type", "model", "placeholders"


def show_explanation(explanation: Explanation) -> None:
    """Show a query's lowered form, its statement and the store's plan, and whether an index would help."""
    sections = {
        "Query": explanation.query.split("\n"),
        "Statement": (explanation.statement or "").split("\n"),
        "Plan": explanation.plan or (),
    }
    for title, lines in sections.items():
        show(plain(title, "bold"), *(plain(f"  {line}") for line in lines), "", wrap=False)
    if explanation.store is not None:
        show(plain(f"It is answered by wow.stores.{explanation.store}."))
    if explanation.column_copy is not None:
        show(*(plain(line, "yellow") for line in explanation.column_copy.split("\n")), "", wrap=False)
    if not explanation.scans:
        show(plain("It needs no other index.", "green"))
    elif explanation.index is None:
        show(plain("It scans, and no index would help.", "yellow"))
    else:
        index = encode_json(explanation.index).decode()
        show(plain(f"It scans. An index would help: indexes=[{index}]", "yellow"), wrap=False)


def show_settings(settings: Sequence[Setting]) -> None:
    """Show each setting with its value and origin. Those that are not at their default stand out."""
    table = new_table("key", "value", "origin")
    for it in settings:
        style, origin_style = ("", "dim") if it.origin == "default" else ("bold", "green")
        table.add_row(plain(it.key, style), plain(it.value, style), plain(it.origin, origin_style))
    show(table if settings else note("All at their defaults"))


def show_wiring(parts: Sequence["Wiring"]) -> None:
    """Show each part of the plane, whether the settings switch it on, and why."""
    table = new_table("part", "wired", "why")
    for it in parts:
        table.add_row(
            plain(it.part), plain("yes", "green") if it.wired else plain("no", "yellow"), plain(it.why)
        )
    show(table)


def show_status(statuses: Sequence[ModelStatus]) -> None:
    """Show each generation's position and lag, then the sources' lag, any errors, and what is set aside."""
    table, remarks = (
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
            table.add_row(
                *map(cell, (status.model, status.commits, it.store, it.generation, it.position)), lag
            )
            if it.error:
                remarks.append(plain(f"{status.model} in {it.store}: {it.error}", "red"))
            if it.unkeyed:
                unkeyed = f"{status.model} in {it.store}: values that compare as null: {it.unkeyed:,}"
                remarks.append(plain(unkeyed, "yellow"))
        if (copy := status.column_copy) is not None:
            kept = f"{status.model} has a column copy in {copy.store}, which each serving process fills"
            remarks.append(plain(kept))
        remarks += [plain(line, "red") for line in _set_aside_lines(status)]
    show(table, *remarks)
    if subscriptions := {it.name: it for status in statuses for it in status.subscriptions}:
        show(plain(""))
        show_subscriptions([subscriptions[name] for name in sorted(subscriptions)])


def show_subscriptions(statuses: Sequence[SubscriptionStatus]) -> None:
    """Show each subscription's positions and lag, then any errors, and what is parked."""
    table, remarks = new_table("subscription", "store", "positions", "lag", "parked", right=[3, 4]), []
    for it in statuses:
        positions = " ".join(f"{model}={position}" for model, position in it.positions.items())
        lag = plain(str(it.lag), "red" if it.error else "yellow" if it.lag else "green")
        table.add_row(plain(it.name), plain(it.store), plain(positions), lag, cell(it.parked_total))
        remarks += [plain(line, "red") for line in _subscription_faults(it)]
    show(table if statuses else note("No subscription has started"), *remarks)


def _subscription_faults(status: SubscriptionStatus) -> Iterator[str]:
    if status.error:
        yield f"{status.name}: {status.error}"
    if total := status.parked_total:
        yield f"{status.name} has parked {counted(total, 'aggregate')}:"
    for it in status.parked[:_MAX_SET_ASIDE_SHOWN]:
        yield f"  {it.model}, tenant {it.tenant!r}, id {it.id!r}, version {it.version}: {it.reason}"
    if total > _MAX_SET_ASIDE_SHOWN:
        yield f"  and {total - _MAX_SET_ASIDE_SHOWN:,} more"


def _set_aside_lines(status: ModelStatus) -> Iterator[str]:
    if total := status.set_aside_total:
        yield f"{status.model} has {total:,} aggregate{'s' * (total != 1)} set aside:"
    for it in status.set_aside[:_MAX_SET_ASIDE_SHOWN]:
        yield f"  tenant {it.tenant!r}, id {it.id!r}, version {it.version}: {it.reason}"
    if total > _MAX_SET_ASIDE_SHOWN:
        yield f"  and {total - _MAX_SET_ASIDE_SHOWN:,} more"


def show_listing(listed: Sequence[dict[str, Any]]) -> None:
    """Show the catalogs, or the entries of one, then the errors of any that are broken."""
    if not listed:
        show(note("There are none"))
        return
    table = new_table(*(names := [name for name in _LISTING_COLUMNS if name in listed[0]]))
    for each in listed:
        table.add_row(*(plain(_text(each[name])) for name in names))
    show(table, *(plain(f"{each['id']}: {each['error']}", "red") for each in listed if each.get("error")))


def show_entry(entry: CatalogEntry) -> None:
    """Show a catalog entry's fields, then its query."""
    table = new_table("field", "value")
    for name in ("id", "label", "description", "model", "type", "placeholders"):
        table.add_row(plain(name), plain(_text(getattr(entry, name))))
    show(table, plain(""), *(plain(line) for line in (entry.query or "").expandtabs().strip().splitlines()))


def show_results(results: Sequence[Any]) -> None:
    """Show the results of `catalog run`, with a column for each field that any of them has."""
    rows = [each if isinstance(each, dict) else {"answer": each} for each in results]
    paths = dict.fromkeys(path for row in rows for path in _value_paths(row))
    columns = [
        OutputColumn(path) for path in sorted(paths, key=lambda path: path[0] not in ("aggregateId", "state"))
    ]
    show(*(records_table(columns, rows) if rows else ()), note(counted(len(rows), "result")))


def _value_paths(row: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """The path of each value in a row that is not null."""
    for name, value in row.items():
        if isinstance(value, dict) and value:
            yield from ((name, *path) for path in _value_paths(value))
        elif value is not None:
            yield (name,)


def _text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
