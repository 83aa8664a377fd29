"""Stored queries that append."""

from collections.abc import AsyncIterable, Mapping
from math import isfinite
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from wowquery.catalog.conversions import IDENTIFIER, container_of, csv_columns, scalar_of
from wowquery.catalog.queries import Results
from wowquery.catalog.templates import Hole, Template
from wowquery.csv_files.cells import CsvColumn
from wowquery.errors import Forbidden, InvalidCommit, InvalidEntry, WowError
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.language.parsing.faults import quote_name
from wowquery.log.bulk import dry_run
from wowquery.model.codec.events import DeclaredEventCodec
from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.times import commit_time
from wowquery.model.commits import Commit
from wowquery.model.identifiers import identifier
from wowquery.model.markers import Masked
from wowquery.model.named_queries.guard import refuse_inside_handler
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Shape
from wowquery.planning.access import Access
from wowquery.repository import Repository

_TYPED = {"expectedVersion": Scalar("integer"), "time": Scalar("instant")}


class _Event(Struct, forbid_unknown_fields=True):
    name: str
    body: dict[str, Any] = {}


class _Append(Struct, forbid_unknown_fields=True, rename="camel"):
    id: Any
    events: Annotated[list[_Event], Meta(min_length=1)]
    tenant: Any = UNSET
    owner: Any = UNSET
    space: Any = UNSET
    expected_version: Any = None
    time: Any = None
    request_id: Any = None
    operator: Any = None


class _Update(Struct, forbid_unknown_fields=True):
    append: _Append


class StoredUpdate:
    def __init__(self, model: str, template: Template) -> None:
        self.model = model
        self._template = template
        for hole in template.holes:
            if not (_in_body(hole) or (len(hole.steps) == 2 and hole.steps[1] != "events")):
                raise hole.misplaced()
        try:
            self._events = msgspec.convert(template.document, _Update).append.events
        except msgspec.ValidationError as error:
            raise InvalidEntry(str(error)) from None

    def served(self, gateway: Gateway) -> QueryTarget:
        return gateway.target(self.model, "snapshot")

    def columns(self, served: QueryTarget) -> list[CsvColumn]:
        repository, holes = _repository(served), self._template.holes
        return csv_columns((hole.name, _scalars(self._shape(repository, hole)), False) for hole in holes)

    async def refusals(
        self, served: QueryTarget, access: Access, entities: AsyncIterable[Mapping[str, Any]]
    ) -> dict[int, WowError]:
        """Why each entity that would fail now would, by its index. Nothing is stored."""
        repository, pending, refused, index = _repository(served), {}, {}, 0
        async for entity in entities:
            try:
                pending[index] = repository.check(self._commit(repository, access, entity))
            except WowError as error:
                refused[index] = error
            index += 1
        return refused | await dry_run(repository.writer, pending)

    async def execute(
        self, gateway: Gateway, served: QueryTarget, access: Access, entity: Mapping[str, Any]
    ) -> Results:
        repository = _repository(served)
        await repository.append(self._commit(repository, access, entity))
        return Results()

    def _commit(self, repository: Repository[Any], access: Access, entity: Mapping[str, Any]) -> Commit:
        refuse_inside_handler()
        given = zip(self._template.holes, self._template.values_in(entity), strict=True)
        values = [self._bound(repository, hole, value) for hole, value in given]
        return _commit(repository, msgspec.convert(self._template.filled(values), _Update).append, access)

    def _bound(self, repository: Repository[Any], hole: Hole, value: Any) -> Any:
        if isinstance(value, Masked):
            raise hole.mismatch("is a masked value: take the real one from plane.load")
        if value is None and not _in_body(hole):
            raise hole.mismatch("is missing: it is null or empty")
        return _converted(value, self._shape(repository, hole))

    def _shape(self, repository: Repository[Any], hole: Hole) -> Shape | None:
        if not _in_body(hole):
            return _TYPED.get(str(hole.steps[1]), IDENTIFIER)
        codec, name = repository.model.event_codec, self._events[int(hole.steps[2])].name
        shape = codec.shape_of(name) if isinstance(codec, DeclaredEventCodec) else None
        for step in hole.steps[4:]:
            shape = _beneath(shape, step)
        return shape


def _repository(served: QueryTarget) -> Repository[Any]:
    assert served.backing is not None
    return served.backing.repository


def _in_body(hole: Hole) -> bool:
    return len(hole.steps) > 4 and hole.steps[1] == "events" and hole.steps[3] == "body"


def _options(shape: Shape | None) -> list[Shape]:
    return list(shape.options.values()) if isinstance(shape, Either) else [shape] if shape else []


def _beneath(shape: Shape | None, step: str | int) -> Shape | None:
    for option in _options(shape):
        match option, step:
            case Object(members), str(name):
                return members.get(name)
            case (MapOf(inner), str()) | (ListOf(inner), int()):
                return inner
    return None


def _scalars(shape: Shape | None) -> list[Scalar]:
    return [each for each in _options(shape) if isinstance(each, Scalar)]


def _converted(value: Any, shape: Shape | None) -> Any:
    if scalars := _scalars(shape):
        return scalar_of(value, scalars)
    holds_more = any(isinstance(each, Object | ListOf | MapOf) for each in _options(shape))
    return container_of(value) if holds_more and isinstance(value, str) else value


def _commit(repository: Repository[Any], append: _Append, access: Access) -> Commit:
    return Commit(
        append.id,
        [repository.model.event_codec.from_json(each.name, _json(each)) for each in append.events],
        tenant=_tenant(append.tenant, access),
        owner=append.owner,
        space=append.space,
        expected_version=append.expected_version,
        time=None if append.time is None else commit_time(append.time),
        request_id=append.request_id,
        operator=append.operator,
    )


def _json(event: _Event) -> bytes:
    try:
        json = encode_json(event.body)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError):
        raise InvalidCommit.at(
            event.name, "invalid-value", "was given a value that JSON cannot hold"
        ) from None
    # The encoder writes these as null, which an optional field would take.
    if not _is_finite(event.body):
        raise InvalidCommit.at(
            event.name, "invalid-value", "was given NaN or infinity: give None for no number"
        )
    return json


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or isfinite(value)


def _tenant(named: object, access: Access) -> str | UnsetType:
    pinned = access.tenants[0] if access.tenants else UNSET
    tenant = pinned if named is UNSET else identifier(named, "tenant")
    if pinned is not UNSET and tenant != pinned:
        raise Forbidden(f"this reader is pinned to the tenant {quote_name(pinned)}, and writes to no other")
    return tenant
