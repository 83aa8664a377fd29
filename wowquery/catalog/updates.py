"""Stored updates: fills in the placeholders of an `{"append": ...}` document, and appends the commit that it
describes.
"""

from collections.abc import AsyncIterable, Mapping
from math import isfinite
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from wowquery.catalog.conversions import IDENTIFIER, convert_scalar, csv_columns, parse_container
from wowquery.catalog.queries import ExecutionResult
from wowquery.catalog.templates import Placeholder, Template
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

_TYPED_MEMBERS = {"expectedVersion": Scalar("integer"), "time": Scalar("instant")}
"""The members of `append` that are not identifiers, apart from `events`."""


class _EventDocument(Struct, forbid_unknown_fields=True):
    name: str
    body: dict[str, Any] = {}


class _AppendDocument(Struct, forbid_unknown_fields=True, rename="camel"):
    id: Any
    events: Annotated[list[_EventDocument], Meta(min_length=1)]
    tenant: Any = UNSET
    owner: Any = UNSET
    space: Any = UNSET
    expected_version: Any = None
    time: Any = None
    request_id: Any = None
    operator: Any = None


class _UpdateDocument(Struct, forbid_unknown_fields=True):
    append: _AppendDocument


class StoredUpdate:
    """A catalog entry that appends one commit for each entity.

    A placeholder may stand for the id, for an option such as `tenant`, or for a field within the body of an
    event.
    """

    def __init__(self, model: str, template: Template) -> None:
        self.model = model
        self._template = template
        for placeholder in template.placeholders:
            if not (
                _in_body(placeholder) or (len(placeholder.steps) == 2 and placeholder.steps[1] != "events")
            ):
                raise placeholder.misplaced()
        try:
            self._events = msgspec.convert(template.document, _UpdateDocument).append.events
        except msgspec.ValidationError as error:
            raise InvalidEntry(str(error)) from None

    def target(self, gateway: Gateway) -> QueryTarget:
        """Returns the snapshots of the aggregate type that the update appends to."""
        target = gateway.target(self.model, "snapshot")
        if engine := target.backing and target.backing.repository.model.engine:
            raise InvalidEntry(f"{self.model} is run by {engine}, and takes no appends: signal its runs")
        if not gateway.has_log(self.model):
            raise InvalidEntry(
                f"{self.model} is a projection, which has no log: append to one of its sources"
            )
        return target

    def columns(self, target: QueryTarget) -> list[CsvColumn]:
        """Returns the columns of a CSV file of entities: one for each placeholder name, with its type."""
        repository, placeholders = _repository(target), self._template.placeholders
        return csv_columns(
            (placeholder.name, _scalars(self._shape(repository, placeholder)), False)
            for placeholder in placeholders
        )

    async def refusals(
        self, target: QueryTarget, access: Access, entities: AsyncIterable[Mapping[str, Any]]
    ) -> dict[int, WowError]:
        """Tries the entities without storing anything, and returns the error of each that would fail, by its
        index.
        """
        repository, pending, refused, index = _repository(target), {}, {}, 0
        async for entity in entities:
            try:
                pending[index] = repository.check(self._commit_for(repository, access, entity))
            except WowError as error:
                refused[index] = error
            index += 1
        return refused | await dry_run(repository.writer, pending)

    async def execute(
        self, gateway: Gateway, target: QueryTarget, access: Access, entity: Mapping[str, Any]
    ) -> ExecutionResult:
        """Appends the commit for one entity."""
        repository = _repository(target)
        await repository.append(self._commit_for(repository, access, entity))
        return ExecutionResult()

    def _commit_for(self, repository: Repository[Any], access: Access, entity: Mapping[str, Any]) -> Commit:
        refuse_inside_handler()
        given = zip(self._template.placeholders, self._template.values_in(entity), strict=True)
        values = [self._checked_value(repository, placeholder, value) for placeholder, value in given]
        return _build_commit(
            repository, msgspec.convert(self._template.filled(values), _UpdateDocument).append, access
        )

    def _checked_value(self, repository: Repository[Any], placeholder: Placeholder, value: Any) -> Any:
        if isinstance(value, Masked):
            raise placeholder.mismatch("is a masked value: take the real one from plane.load")
        if value is None and not _in_body(placeholder):
            raise placeholder.mismatch("is missing: it is null or empty")
        return _converted(value, self._shape(repository, placeholder))

    def _shape(self, repository: Repository[Any], placeholder: Placeholder) -> Shape | None:
        """Returns the shape of the value that a placeholder stands for, or `None` if it is not known."""
        if not _in_body(placeholder):
            return _TYPED_MEMBERS.get(str(placeholder.steps[1]), IDENTIFIER)
        codec, name = repository.model.event_codec, self._events[int(placeholder.steps[2])].name
        shape = codec.shape_of(name) if isinstance(codec, DeclaredEventCodec) else None
        for step in placeholder.steps[4:]:
            shape = _shape_beneath(shape, step)
        return shape


def _repository(target: QueryTarget) -> Repository[Any]:
    assert target.backing is not None
    assert isinstance(target.backing.repository, Repository)
    return target.backing.repository


def _in_body(placeholder: Placeholder) -> bool:
    """Returns whether a placeholder lies beneath `append.events[n].body`."""
    return len(placeholder.steps) > 4 and placeholder.steps[1] == "events" and placeholder.steps[3] == "body"


def _options(shape: Shape | None) -> list[Shape]:
    return list(shape.options.values()) if isinstance(shape, Either) else [shape] if shape else []


def _shape_beneath(shape: Shape | None, step: str | int) -> Shape | None:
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
        return convert_scalar(value, scalars)
    holds_more = any(isinstance(each, Object | ListOf | MapOf) for each in _options(shape))
    return parse_container(value) if holds_more and isinstance(value, str) else value


def _build_commit(repository: Repository[Any], append: _AppendDocument, access: Access) -> Commit:
    return Commit(
        append.id,
        [repository.model.event_codec.from_json(each.name, _body_json(each)) for each in append.events],
        tenant=_tenant(append.tenant, access),
        owner=append.owner,
        space=append.space,
        expected_version=append.expected_version,
        time=None if append.time is None else commit_time(append.time),
        request_id=append.request_id,
        operator=append.operator,
    )


def _body_json(event: _EventDocument) -> bytes:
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
    """Returns the tenant to append in: the one that the update names, or else the reader's."""
    pinned = access.tenants[0] if access.tenants else UNSET
    tenant = pinned if named is UNSET else identifier(named, "tenant")
    if pinned is not UNSET and tenant != pinned:
        raise Forbidden(f"this reader is pinned to the tenant {quote_name(pinned)}, and writes to no other")
    return tenant
