"""`Dataset`, by which an application declares a flat table that something else writes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import msgspec

from wowquery.errors import DecodeFailed, ModelError, nearest
from wowquery.model.codec.decoders import DecoderCompiler
from wowquery.model.codec.exact import encode_json
from wowquery.model.identifiers import model_name
from wowquery.model.markers import Ref, Unique
from wowquery.model.masking.masker import check_maskable
from wowquery.model.records import DecodePage, RecordCodec
from wowquery.model.schema import paths
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import DeclaredType
from wowquery.model.schema.keys import VALUE_OF
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import Object, Scalar, Schema, Shape

R = TypeVar("R")

_SCOPE_TYPES = ("text", "integer", "uuid")
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')


class Dataset(Generic[R]):
    """A read-only model over a flat table or file that something else writes.

        visits = Dataset("shop.visit", row=Visit, table="visits.csv", identity="id", tenant="shop")

    - `name`: `<context>.<dataset>`.
    - `row`: a class whose fields are the columns, each of one scalar type. The table may have more.
    - `table`: a table or a view. On DuckDB, also a path or a glob.
    - `store`: the store's name, if it is not `main`.
    - `identity`: the column, or columns, that tell one tenant's rows apart. Cursors and streams need it.
    - `tenant`, `owner`, `space`: the columns that hold a caller to its own rows.
    - `shared`: `True` in place of `tenant`, to let every tenant read all of it.
    """

    def __init__(
        self,
        name: str,
        *,
        row: type[R],
        table: str | os.PathLike[str],
        store: str | None = None,
        identity: str | Sequence[str] | None = None,
        tenant: str | None = None,
        owner: str | None = None,
        space: str | None = None,
        shared: bool = False,
    ) -> None:
        self.name = model_name(name, "dataset")
        if not isinstance(table, str | os.PathLike) or not table:
            raise ModelError(f"{name}: table must name a table, a view or a file")
        if shared is not (tenant is None):
            raise ModelError(
                f"{name} must either name its tenant column with tenant=..., or say shared=True to let "
                "every tenant read all of it"
            )
        self.row = row
        self.table = os.fspath(table)
        self.store = store
        self.identity = (identity,) if isinstance(identity, str) else tuple(identity or ())
        self.tenant, self.owner, self.space = tenant, owner, space
        self.shared = shared

        declared = AnnotationParser([row]).parse(row, name)
        root = self._row_shape(declared)
        for column in self.identity:
            self._column_for_role(root, "identity", column)
        for role, scope in (("tenant", tenant), ("owner", owner), ("space", space)):
            if scope is not None and self._column_for_role(root, role, scope).type not in _SCOPE_TYPES:
                raise ModelError(f"{name}: the {role} column {scope} must be a str, an int or a UUID")
        indexes = tuple(
            paths.checked_index(root, index) for index in paths.indexes_from_markers(declared, ())
        )
        former_names = paths.former_names(root, [declared], ())
        self.rows = DatasetRowCodec[R](
            Schema(name, "dataset", root, self._key(root), indexes, former_names), declared
        )

    def __repr__(self) -> str:
        return f"Dataset({self.name!r})"

    def _key(self, root: Object) -> tuple[str, ...]:
        """The columns that identify a row. The tenant is last, so the identity's index gives the order."""
        tenant = self.tenant
        # A cursor holds the key, so it cannot have a sensitive column.
        if not self.identity or tenant is None or tenant in self.identity or root.members[tenant].sensitive:
            return self.identity
        return *self.identity, tenant

    def _row_shape(self, row: DeclaredType) -> Object:
        root = ShapeBuilder().shape([row])
        if not isinstance(root, Object) or not root.members or len(row.options) > 1 or row.nullable:
            raise ModelError(f"{self.name}: row must be one class, with a field for each column")
        root = replace(
            root, members={name: self._column_shape(name, each) for name, each in root.members.items()}
        )
        paths.check_markers(row, (self.name,))
        check_maskable(root, self.name)
        for path, column in paths.walk_fields(row, (self.name,)):
            for marker in (*column.markers_of(Ref), *column.markers_of(Unique)):
                kind = type(marker).__name__
                raise paths.misplaced(path, f"{kind}() is for an aggregate type's state, not for a dataset")
        return root

    def _column_shape(self, name: str, shape: Shape) -> Scalar:
        if not isinstance(shape, Scalar):
            raise ModelError(
                f"{self.name}: the column {name} must be of one scalar type, such as str, int, Decimal "
                "or datetime, as a dataset is flat"
            )
        if not name or _ESCAPED_IN_JSON.search(name):
            raise ModelError(
                f"{self.name}: the column name {name!r} is empty, or has a double quote, a backslash or a "
                "control character: rename it in a view or in the file, or leave it out"
            )
        return replace(shape, any_digits=True) if shape.type == "decimal" else shape

    def _column_for_role(self, root: Object, role: str, name: str) -> Scalar:
        column = root.members.get(name)
        if not isinstance(column, Scalar):
            near = nearest(str(name), root.members, 0)
            raise ModelError(f"{self.name}: the {role} column {name} is not in the row: did you mean {near}?")
        if role == "identity" and column.sensitive:
            raise ModelError(
                f"{self.name}: the identity column {name} goes into cursors, so it cannot be sensitive"
            )
        return column


class DatasetRowCodec(RecordCodec[R]):
    """Makes JSON records from a dataset's columns, and typed rows from those records."""

    origins = ("current",)

    def __init__(self, schema: Schema, row: DeclaredType) -> None:
        super().__init__(schema)
        self._row = row
        self._conversions = [
            (name, VALUE_OF[column.type])
            for name, column in schema.root.members.items()
            if isinstance(column, Scalar) and column.type in VALUE_OF and column.type != "uuid"
        ]

    def record(self, keys: Mapping[str, Any]) -> bytes:
        """The JSON record of a row, from the key of each column."""
        values = dict(keys)
        for name, convert in self._conversions:
            if (key := values.get(name)) is not None:
                try:
                    values[name] = convert(key)
                except (OverflowError, ValueError):
                    raise DecodeFailed(
                        f"{self.schema.model}: {name} is outside the years 1 to 9999"
                    ) from None
        return encode_json(values)

    def page_decoder(self, compiler: DecoderCompiler) -> DecodePage:
        wire, build = compiler.compile(self._row, self.schema.root)
        decode: DecodePage = msgspec.json.Decoder(list[wire]).decode  # type: ignore[valid-type]
        return decode if build is None else lambda page: [build(row) for row in decode(page)]
