"""An aggregate's commits, each with what it changed."""

from collections.abc import Sequence
from datetime import UTC

from rich.console import RenderableType
from rich.text import Text

from wowquery.cli.columns import Column, Row
from wowquery.cli.display.console import cell, note, plain, table

_TIME, _OPERATOR = Column(("commitTime",), UTC), Column(("operator", "id"))


def timeline(commits: Sequence[Row]) -> RenderableType:
    if not commits:
        return note("No commits in that range")
    made = table("version", "time", "events", "changes", right=[0])
    made.columns[1].no_wrap = True
    for commit in commits:
        events = [plain(name, "bold") for name in event_names(commit)]
        if operator := _OPERATOR.of(commit):
            events.append(note(f"by {operator}"))
        changes = [_change(**change) for change in commit["changes"]] or [note("none that shows")]
        made.add_row(
            cell(commit["version"]), cell(_TIME.of(commit)), *map(Text("\n").join, (events, changes))
        )
    return made


def event_names(commit: Row) -> list[str]:
    return [event["name"].rpartition(".")[2] for event in commit["events"]]


def _change(path: str, before: object, after: object) -> Text:
    was = () if before is None else (cell(before), note(" → "))
    return Text.assemble(note(f"{path} "), *was, cell(after))
