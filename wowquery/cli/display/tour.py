"""The demo's queries, each as the code that runs and the answer that it gets."""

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
from wowquery.demo.tour import STEPS, reader
from wowquery.model.results import Page, Snapshot
from wowquery.plane import QueryPlane


async def show_tour(plane: QueryPlane) -> None:
    api = plane.api
    count, commits = await api.trusted().snapshots(orders).count(), await api.trusted().events(orders).count()
    show(
        plain("A small shop", "bold"),
        plain(f"{count} orders of two tenants, folded from {commits} commits in a temporary SQLite file."),
        "",
        _indented(_code(_body(reader).replace("return", "acme ="))),
    )
    for number, step in enumerate(STEPS, 1):
        code, answer = _code(_body(step).replace("return ", "")), await step(api, reader(api))
        show(
            "", plain(f"{number}. {step.__doc__}", "bold"), "", *map(_indented, (code, " ", *_drawn(answer)))
        )
    show("", note("That file is not kept. `wowquery --help` lists the commands for your own models."))


def _body(function: Callable[..., object]) -> str:
    return textwrap.dedent(inspect.getsource(function).rpartition('"""\n')[2]).rstrip()


def _code(source: str) -> Syntax:
    return Syntax(source, "python", theme="ansi_dark", word_wrap=True)


def _indented(part: RenderableType) -> Padding:
    return Padding.indent(part, 2)


def _drawn(answer: Any) -> Iterator[RenderableType]:
    match answer:
        case Page(items=items, total=total):
            yield from _orders(items)
            yield note(f"{counted(len(items), 'row')} of {total}")
        case [Snapshot(), *_]:
            yield from _orders(answer)
        case [dict(), *_]:
            yield _grouped(answer)
        case _:
            yield plain(repr(answer), "cyan")


def _orders(rows: Sequence[Snapshot[Order]]) -> Iterator[RenderableType]:
    shown = [
        {
            "id": row.aggregate_id,
            "version": row.version,
            "customer": row.state.customer,
            "status": row.state.status,
            "total": row.state.total,
            "changed": row.last_event_time,
        }
        for row in rows
    ]
    return records_table([OutputColumn((name,)) for name in shown[0]], shown)


def _grouped(rows: Sequence[JsonRow]) -> RenderableType:
    made = new_table(*rows[0], "", right=range(1, len(rows[0])))
    columns = [[row[name] for row in rows] for name in rows[0]]
    for line in zip(*map(column_cells, columns), bars(columns[-1]), strict=True):
        made.add_row(*line)
    return made
