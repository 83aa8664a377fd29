"""Runs the queries of `wowquery.demo.tour`, and shows each one's source code above its answer."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.syntax import Syntax

from wowquery.cli.display.answers import bars, records_table
from wowquery.cli.display.console import column_cells, counted, new_table, note, plain, show
from wowquery.cli.tabular import JsonRow, OutputColumn
from wowquery.demo.orders import Order, orders
from wowquery.demo.spending import Spending
from wowquery.demo.tour import STEPS, reader
from wowquery.model.results import Page, Snapshot
from wowquery.plane import QueryPlane


async def show_tour(plane: QueryPlane) -> None:
    """Run and show every step of the tour, on a plane that holds the sample shop."""
    api = plane.api
    count, commits = await api.trusted().snapshots(orders).count(), await api.trusted().events(orders).count()
    show(
        plain("A small shop", "bold"),
        plain(f"{count} orders of two tenants, folded from {commits} commits in a temporary SQLite file."),
        "",
        _indented(_highlighted(_source_of(reader).replace("return", "acme ="))),
    )
    for number, step in enumerate(STEPS, 1):
        code, answer = _highlighted(_source_of(step).replace("return ", "")), await step(api, reader(api))
        show(
            "",
            plain(f"{number}. {step.__doc__}", "bold"),
            "",
            *map(_indented, (code, " ", *_answer_parts(answer))),
        )
    show("", note("That file is not kept. `wowquery --help` lists the commands for your own models."))


def _source_of(function: Callable[..., object]) -> str:
    """A function's source code after its docstring."""
    return textwrap.dedent(inspect.getsource(function).rpartition('"""\n')[2]).rstrip()


def _highlighted(source: str) -> Syntax:
    return Syntax(source, "python", theme="ansi_dark", word_wrap=True)


def _indented(part: RenderableType) -> Padding:
    return Padding.indent(part, 2)


def _answer_parts(answer: Any) -> Iterator[RenderableType]:
    match answer:
        case Page(items=items, total=total):
            yield from _rows_table(items)
            yield note(f"{counted(len(items), 'row')} of {total}")
        case [Snapshot(), *_]:
            yield from _rows_table(answer)
        case [dict(), *_]:
            yield _groups_table(answer)
        case _:
            yield plain(repr(answer), "cyan")


def _rows_table(rows: Sequence[Snapshot[Order | Spending]]) -> Iterator[RenderableType]:
    shown = list(map(_cells, rows))
    return records_table([OutputColumn((name,)) for name in shown[0]], shown)


def _cells(row: Snapshot[Order | Spending]) -> JsonRow:
    """What a table shows of a row. A customer that was included is shown by its name, and not its id."""
    state, target = row.state, row.refs.get("customer")
    customer = target.state.name if target else state.customer
    if isinstance(state, Spending):
        return {"id": row.aggregate_id, "customer": customer, "orders": state.orders, "total": state.total}
    return {
        "id": row.aggregate_id,
        "version": row.version,
        "customer": customer,
        "status": state.status,
        "total": state.total,
        "changed": row.last_event_time,
    }


def _groups_table(rows: Sequence[JsonRow]) -> RenderableType:
    table = new_table(*rows[0], "", right=range(1, len(rows[0])))
    columns = [[row[name] for row in rows] for name in rows[0]]
    for line in zip(*map(column_cells, columns), bars(columns[-1]), strict=True):
        table.add_row(*line)
    return table
