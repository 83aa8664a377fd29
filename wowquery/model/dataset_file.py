"""Reads the declaration of a `Dataset` from a JSON file, for datasets that have no Python class."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Struct

from wowquery.errors import ModelError
from wowquery.model.dataset import Dataset
from wowquery.model.markers import Epoch, EpochUnit, Sensitive, SensitivityLevel
from wowquery.model.schema.keys import CLASS_OF


class _ColumnDeclaration(Struct, rename="camel", forbid_unknown_fields=True):
    """One member of a file's `columns`."""

    type: str
    nullable: bool | None = None
    sensitive: SensitivityLevel | None = None
    keep_prefix: int = 0
    keep_suffix: int = 0
    epoch: EpochUnit | None = None


class _DatasetDeclaration(Struct, forbid_unknown_fields=True):
    """The contents of a file."""

    table: str
    columns: dict[str, object]
    store: str | None = None
    identity: str | list[str] | None = None
    tenant: str | None = None
    owner: str | None = None
    space: str | None = None
    shared: bool = False


def datasets_in(config_directory: Path) -> list[Dataset[dict[str, Any]]]:
    """The datasets that the directory's `wow/dataset/<context>.<dataset>.json` files declare."""
    files = sorted((config_directory / "wow" / "dataset").glob("[!.]*"))
    return [read_dataset(file) for file in files if file.suffix.lower() == ".json"]


def read_dataset(file: Path) -> Dataset[dict[str, Any]]:
    """The dataset that one file declares. Its rows are dicts, as column names need not be identifiers."""
    try:
        declared = msgspec.convert(
            json.loads(file.read_bytes(), object_pairs_hook=_refuse_repeated_keys), _DatasetDeclaration
        )
        identity = [declared.identity] if isinstance(declared.identity, str) else declared.identity or []
        columns = {name: _annotation(name, each, name in identity) for name, each in declared.columns.items()}
        return Dataset(
            file.stem,
            row=TypedDict("Row", columns),  # type: ignore[operator]
            table=declared.table,
            store=declared.store,
            identity=identity,
            tenant=declared.tenant,
            owner=declared.owner,
            space=declared.space,
            shared=declared.shared,
        )
    except (OSError, ValueError, msgspec.ValidationError, ModelError) as error:
        raise ModelError(f"{file}: {error}") from None


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object. Of two equal keys the last would win unseen, and could unmask a column."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ModelError(f"{name} is given {count} times: keep one")
    return dict(pairs)


def _annotation(name: str, given: object, is_identity: bool) -> Any:
    """The Python annotation, with its markers, that stands for a declared column."""
    try:
        column = (
            _ColumnDeclaration(given)
            if isinstance(given, str)
            else msgspec.convert(given, _ColumnDeclaration)
        )
    except msgspec.ValidationError as error:
        raise ModelError(f"the column {name}: {error}") from None
    if (cls := CLASS_OF.get(column.type.lower())) is None:
        raise ModelError(
            f"the column {name} has the type {column.type!r}: write one of {', '.join(CLASS_OF)}"
        )
    if (column.keep_prefix or column.keep_suffix) and not column.sensitive:
        raise ModelError(f'the column {name} keeps its ends, but is not masked: add "sensitive": "display"')
    nullable = not is_identity if column.nullable is None else column.nullable
    markers = (
        column.sensitive and Sensitive(column.sensitive, column.keep_prefix, column.keep_suffix),
        column.epoch and Epoch(column.epoch),
    )
    return Annotated[cls | None if nullable else cls, *markers]
