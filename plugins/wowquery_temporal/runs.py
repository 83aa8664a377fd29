"""The state of a run's row, and how Temporal's description of a run becomes it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime
from keyword import iskeyword
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args, get_origin
from uuid import uuid4

import msgspec
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from wowquery import Commit, Index, InvalidCommit, ModelError
from wowquery.model.identifiers import MAX_IDENTIFIER_BYTES, identifier

RunStatus: TypeAlias = Literal[
    "running", "completed", "failed", "canceled", "terminated", "continued_as_new", "timed_out"
]
"""Temporal's statuses. A workflow that is paused counts as running."""

DeclaredAttributes: TypeAlias = Mapping[str, Any] | Iterable[SearchAttributeKey[Any]]
"""Search attributes: their types by name, or their keys."""

_STATUSES: Mapping[int, RunStatus] = {
    WorkflowExecutionStatus.Value(f"WORKFLOW_EXECUTION_STATUS_{it.upper()}"): it for it in get_args(RunStatus)
}
_ATTRIBUTE_TYPES = str, int, float, bool, datetime, list[str]
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_RUN_FIELD = re.compile(
    r"(Parent|Root)?(Workflow|Run)Id|WorkflowType|TaskQueue|(Start|Close)Time|StateTransitionCount"
    r"|Execution(Time|Status|Duration)|History(Length|SizeBytes)"
)
"""The names that Temporal's queries take as they do search attributes, but that no run has among its own."""


@dataclass(frozen=True)
class RunState:
    """The state in the snapshot of a workflow id: that of its latest run.

    Each model has a subclass, whose `attributes` has a field for each search attribute that it declares.
    """

    status: Annotated[RunStatus, Index()]
    start_time: Annotated[datetime, Index()]
    close_time: datetime | None
    run_id: str
    task_queue: str
    attributes: Any


@dataclass(frozen=True)
class RunSeen:
    """The one event of a listing: a run was found to be like this. Subscriptions and projections get it."""

    status: RunStatus
    start_time: datetime
    close_time: datetime | None
    run_id: str
    task_queue: str
    attributes: str
    """The declared search attributes as a JSON object, so that this class stays the same when they change."""


class Run(NamedTuple):
    """One run of a workflow id, as Temporal described it."""

    id: str
    scope: Mapping[str, str] | None
    """Those that it has of its `tenant`, `owner` and `space`. `None` if nobody may see it."""
    seen: RunSeen

    @property
    def recency(self) -> tuple[datetime, datetime]:
        """Orders the runs of one id."""
        return self.seen.start_time, self.seen.close_time or datetime.max.replace(tzinfo=UTC)

    def commit(self) -> Commit[RunSeen]:
        """The commit that makes it its id's row. Each is new: a run may come to be as it once was."""
        scope: dict[str, Any] = dict(self.scope or {})
        return Commit(self.id, [self.seen], request_id=uuid4(), **scope)


class RunReader:
    """Reads runs by one model's declaration. `scope` names the attribute of its tenant, owner and space."""

    def __init__(self, model: str, scope: Mapping[str, str], attributes: DeclaredAttributes) -> None:
        self._model = model
        self.scope = scope
        annotations = self._annotations(attributes)
        self.types = {name: self._plain_type(name, annotation) for name, annotation in annotations.items()}
        self._fields = {name: re.sub(r"\W", "_", self._checked(name)) for name in annotations}
        for name in scope.values():
            self._checked(name)
        if len(set(self._fields.values())) < len(annotations) or any(map(iskeyword, annotations)):
            raise ModelError(f"{model}: the attributes {', '.join(annotations)} cannot all name a field")
        fields = [
            (self._fields[name], _optional(it), field(default=None)) for name, it in annotations.items()
        ]
        self._attributes_class = make_dataclass("SearchAttributes", fields, frozen=True)
        self.state_class: type[RunState] = make_dataclass(
            "RunState", [("attributes", self._attributes_class)], bases=(RunState,), frozen=True
        )

    def run_of(self, info: WorkflowExecutionInfo) -> Run:
        """Read a run from Temporal's listing or description. Raises `ModelError` for a wrong declaration."""
        # Search attributes are plain JSON, whatever the client's data converter is.
        payloads = info.search_attributes.indexed_fields
        names = [name for name in (*self.scope.values(), *self.types) if name in payloads]
        values = {name: msgspec.json.decode(payloads[name].data or b"null") for name in names}
        declared = {
            name: self._value(name, values[name])
            for name in sorted(self.types)
            if values.get(name) not in (None, [])
        }
        seen = RunSeen(
            _STATUSES.get(info.status, "running"),
            info.start_time.ToDatetime(UTC),
            info.close_time.ToDatetime(UTC) if info.HasField("close_time") else None,
            info.execution.run_id,
            info.task_queue,
            msgspec.json.encode(declared).decode(),
        )
        return Run(_shortened(info.execution.workflow_id), self._scope_of(values), seen)

    def state_of(self, seen: RunSeen) -> RunState:
        """The state of a run. An attribute that other code stored with another type is left out."""
        values = {}
        for name, value in msgspec.json.decode(seen.attributes).items():
            with suppress(KeyError, ModelError):
                values[self._fields[name]] = self._value(name, value)
        return self.state_class(**vars(seen) | {"attributes": self._attributes_class(**values)})

    def scope_attributes(self, commit: Commit) -> TypedSearchAttributes:
        """The search attributes that give a new run the scope of a commit."""
        values = {name: getattr(commit, role) for role, name in self.scope.items()}
        return TypedSearchAttributes(
            [
                SearchAttributePair(SearchAttributeKey.for_keyword(name), value)
                for name, value in values.items()
                if isinstance(value, str)
            ]
        )

    def _scope_of(self, values: Mapping[str, Any]) -> dict[str, str] | None:
        """`None` if it lacks its tenant, or any of its scope cannot be an identifier."""
        given = {role: _single(values.get(name)) for role, name in self.scope.items()}
        try:
            return {
                role: identifier(_shortened(it) if isinstance(it, str) else it, role)
                for role, it in given.items()
                if it not in (None, "") or role == "tenant"
            }
        except InvalidCommit:
            return None

    def _value(self, name: str, value: object) -> object:
        wanted = self.types[name]
        try:
            typed = msgspec.convert(value if wanted == list[str] else _single(value), wanted)
        except msgspec.ValidationError:
            raise ModelError(
                f"{self._model} declares the search attribute {name} as {type_name(wanted)}, but a run has a "
                f"{type(value).__name__}: declare the type that Temporal has for it"
            ) from None
        return typed.astimezone(UTC) if isinstance(typed, datetime) else typed

    def _annotations(self, attributes: DeclaredAttributes) -> dict[str, Any]:
        if isinstance(attributes, Mapping):
            return dict(attributes)
        keys: list[Any] = list(attributes) if isinstance(attributes, Iterable) else [attributes]
        if not all(isinstance(key, SearchAttributeKey) for key in keys):
            raise ModelError(
                f'{self._model}: attributes must give types by name, such as {{"Stage": str}}, or be a list '
                "of SearchAttributeKey"
            )
        return {it.name: it.value_type if it.value_type in _ATTRIBUTE_TYPES else list[str] for it in keys}

    def _plain_type(self, name: str, annotation: Any) -> Any:
        plain = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
        if plain not in _ATTRIBUTE_TYPES:
            raise ModelError(
                f"{self._model}: the search attribute {name} cannot be a {annotation!r}: give one of "
                + ", ".join(map(type_name, _ATTRIBUTE_TYPES))
            )
        return plain

    def _checked(self, name: object) -> str:
        if not (isinstance(name, str) and _ATTRIBUTE_NAME.fullmatch(name)):
            raise ModelError(
                f'{self._model}: {name!r} is not the name of a search attribute, such as "Tenant"'
            )
        if _RUN_FIELD.fullmatch(name):
            raise ModelError(
                f"{self._model}: {name} is a field of Temporal's own: give a search attribute that runs set"
            )
        return name


def type_name(plain: Any) -> str:
    """How the type of a search attribute is written."""
    return str(plain if get_origin(plain) else plain.__name__)


def _shortened(text: str) -> str:
    """An identifier that fits. Temporal allows longer ones, of which the end is replaced by a hash."""
    if len(encoded := text.encode()) <= MAX_IDENTIFIER_BYTES:
        return text
    ending = f"~{hashlib.sha256(encoded).hexdigest()}"
    return encoded[: MAX_IDENTIFIER_BYTES - len(ending)].decode(errors="ignore") + ending


def _single(value: object) -> object:
    """A value that older clients set as a list of one, and unset as an empty list."""
    return (value[0] if value else None) if isinstance(value, list) and len(value) < 2 else value


def _optional(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        plain, *markers = get_args(annotation)
        return Annotated[plain | None, *markers]
    return annotation | None
