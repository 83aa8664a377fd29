"""The reference tables of docs/settings.md. `python -m tests.settings.reference` writes them."""

from datetime import timedelta
from pathlib import Path
from typing import get_args

from wowquery.settings import Budget, Secret, Url, WowProperties
from wowquery.settings.properties import ByteSize, KeySpec, NamedTablesSpec, TableSpec, TextOrFalse, members
from wowquery.settings.values import format_value

PAGE = Path(__file__).parents[2] / "docs/settings.md"
MARK = "<!-- From here on, written by `python -m tests.settings.reference`. -->\n"
TYPES = {
    bool: "switch",
    int: "number",
    str: "text",
    TextOrFalse: "text, or `false`",
    timedelta: "duration",
    ByteSize: "size",
    Path: "path",
    Secret: "secret",
    Url: "URL",
    tuple[str, ...]: "list",
}


def current_page():
    written, mark, _ = PAGE.read_text(encoding="utf-8").partition(MARK)
    return written + mark + "".join(sections())


def sections():
    root = WowProperties()
    yield section("wow", keys(WowProperties, [root], nested=False))
    for word, member in members(WowProperties).items():
        if isinstance(member, TableSpec):
            yield section(f"wow.{word}", keys(member.table_type, [getattr(root, member.attribute)]))
        elif isinstance(member, NamedTablesSpec):
            yield section(f'wow.{word}."<name>"', keys(member.table_type, [member.table_type]))
    budgets = root.query.budgets
    rows = keys(Budget, [budgets.http, budgets.in_process])
    yield section("wow.query.budgets.http` and `.in-process", rows, ["Over HTTP", "In process"])


def section(title, rows, defaults=("Default",)):
    head = ["Key", "Type", *defaults, "Meaning"]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
    return f"\n### `{title}`\n\n{lines}"


def keys(kind, defaults, prefix="", nested=True):
    for word, member in members(kind).items():
        values = [getattr(default, member.attribute, None) for default in defaults]
        if isinstance(member, KeySpec):
            cells = ["required" if member.required else default_cell(member, value) for value in values]
            yield [f"`{prefix}{word}`", type_cell(member), *cells, member.doc]
        elif nested and member.table_type is not Budget:
            yield from keys(member.table_type, values, f"{prefix}{word}.")


def default_cell(key, value):
    return "unset" if value is None else f"`{format_value(key, value)}`"


def type_cell(key):
    kind = TYPES.get(key.value_type) or ", ".join(f"`{choice}`" for choice in get_args(key.value_type))
    return kind + " above 0" * key.positive + (f": {key.matches.wording}" if key.matches else "")


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
