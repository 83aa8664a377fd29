"""What all kinds of workflow share, and the protocol of an engine, such as Temporal, that runs a model's.

`wowquery.handlers.workflows` has the workflows that run in the plane itself.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar, get_args

from wowquery.errors import Forbidden, ModelError, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import Commit, Committed
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.masking.inheritance import SensitiveField, SensitiveNames, merge_strictest
from wowquery.model.masking.masker import Masker
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.model.schema.type_hints import annotations_of, resolve_annotation
from wowquery.model.source import Source
from wowquery.model.versions.description import ModelDescription

S = TypeVar("S")

ImportedCommits: TypeAlias = Callable[[int], Awaitable[Sequence[tuple[Committed, int]]]]
"""Reads a batch of a model's imported log after a position: each commit or tombstone, with its position."""


class Workflow(AggregateType[S]):
    """An aggregate type whose aggregates are a workflow's runs. Their queries see values unmasked."""

    state_inherits_sensitivity = False
    has_secrets: bool
    """Whether its runs hold sensitive values."""
    _how_to_declare_safe = "register it with safe=True"

    def add_secrets(self, held: SensitiveNames) -> None:
        """Declare, by name, the sensitive values that a run holds besides those in its events."""
        self.sensitive_fields |= {f"self.{name}": SensitiveField(mark) for name, mark in held.items()}
        self._find_secrets()

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        model = super().for_store(stored_name, description)
        model._find_secrets()
        return model

    def require_askable(self, name: str, query: NamedQuery | None, revealed: bool) -> None:
        """Raise `Forbidden` if a query's handler would see sensitive values that its reader may not.

        A run cannot be masked as a state is, since on other values it would take another course. Nor can its
        replies be: they may hold a number, or changed text, that tells a secret. `query` is `None` for one
        that only the run knows.
        """
        if (query and query.safe) or not self.has_secrets:
            return
        if self._has_confidential:
            held, ways_out = "confidential values, which no reader may", ""
        elif not (revealed or (query and query.revealed)):
            held, ways_out = "sensitive values, which this reader may not", "ask as a revealed reader, or "
        else:
            return
        raise Forbidden(
            f"{self.queries.label(name)} sees {held}: {ways_out}{self._how_to_declare_safe} if its reply "
            "tells none of them"
        )

    def _find_secrets(self) -> None:
        marks = (field.sensitivity for field in self.sensitive_fields.values())
        levels, body = {mark.level for mark in (*marks, *self.formerly_sensitive.values())}, self.events.body
        self.has_secrets = bool(levels) or Masker(revealed=False).hides_anything(body)
        self._has_confidential = "confidential" in levels or Masker(revealed=True).hides_anything(body)


class EngineWorkflow(Workflow[S]):
    """A workflow that an engine runs. A plugin makes one, and adds the workflow's queries to its `queries`.

    Its `source` is a `Connector` that gives a `WorkflowEngine`. Its snapshots are a listing of the runs,
    which lags behind the engine and has no past. `ask`, `start` and `signal` go to the engine.

    - `engine`: its name, for messages.
    - `scope`: which of `tenant`, `owner` and `space` the runs have.
    - `secrets`: by name, the sensitive values that a run holds.

    The other keywords are those of `AggregateType`.
    """

    _how_to_declare_safe = "name it in safe=[...]"

    def __init__(
        self, name: str, *, engine: str, scope: Collection[str], secrets: SensitiveNames, **options: Any
    ) -> None:
        super().__init__(name, **options)
        self.engine, self.scope = engine, frozenset(scope)
        self._sensitive_names = merge_strictest(self._sensitive_names, secrets)
        self.queries = self.queries.with_sensitive_names(self._sensitive_names)
        self.add_secrets(secrets)

    def missing_tenant_error(self, error: type[WowError]) -> WowError:
        """The error, of the given class, for a call that leaves out the tenant though the runs have one."""
        return error.at(
            "tenant", "tenant-required", f"is left out, but each run of {self.name} has one: give it"
        )

    def query(self, handler: Any = None, /, **options: Any) -> Any:
        """Refused: the queries are those of the engine's workflow."""
        raise ModelError(f"{self.name} is run by {self.engine}: add the query to the workflow there")


class EngineRun(NamedTuple):
    """A run as its engine has it at this moment."""

    commit: Commit
    """The commit that would list it: its id, its tenant, owner and space, and events that give its state."""
    run_id: str
    """Tells it from the earlier and later runs of its id."""
    status: str
    """`completed` if it has ended well. Any other word is the engine's own."""
    is_open: bool


class WorkflowEngine(Source, Protocol):
    """One plane's connection to the engine of an `EngineWorkflow`, and the `Source` of its listing.

    It knows nothing of readers: the plane checks each `EngineRun` against the scope before it passes it on,
    and applies timeouts, permits and masks. An engine that cannot be reached raises `StorageUnavailable`.
    """

    def compare_with(self, imported: ImportedCommits) -> None:
        """Called before the first `read`, so that the source can give only what differs from the log."""

    async def find(self, id: str) -> EngineRun | None:
        """The latest run of an id, or `None` if there is none, or it is not this model's."""

    async def query_names(self, run: EngineRun) -> Collection[str] | None:
        """The queries that a run answers now, without the built-in ones. `None` if it takes any name."""

    async def ask(self, run: EngineRun, name: str, args: Mapping[str, Any]) -> object:
        """Put a query, or `__stack_trace`, to a run, and return its reply unmasked.

        The arguments of one of the model's `queries` are checked. Raises `HandlerFailed`, whose text quotes
        no value, `Rejected` if the run's code has not begun, or `QueryTimeout` if no answer will come.
        """

    async def start(self, commit: Commit, args: object) -> bool:
        """Start a run with the id, scope, request id and operator of `commit`. False if the id is taken."""

    async def signal(self, run: EngineRun, commit: Commit, name: str, args: object) -> bool:
        """Signal just this run, with the request id and operator of `commit`. False if it is closed."""


def sensitive_attributes(cls: type) -> dict[str, Sensitive]:
    """Find the strictest `Sensitive` mark on each annotated attribute of a workflow class.

    The attributes' types need not be ones that can be stored.
    """
    found: dict[str, Sensitive] = {}
    for name, annotation in attribute_annotations(cls):
        marks = (it for it in annotation_parts(annotation) if isinstance(it, Sensitive))
        if mark := strictest(found.get(name), *marks):
            found[name] = mark
    return found


def attribute_annotations(cls: type) -> Iterator[tuple[str, object]]:
    """The name and the annotation of each annotated attribute of a class and of its bases."""
    for base in cls.__mro__:
        for name, annotation in annotations_of(base).items():
            # What only a type checker imports cannot be looked up.
            with suppress(ModelError):
                yield name, resolve_annotation(base.__name__, base, annotation)


def annotation_parts(annotation: object) -> Iterator[object]:
    """An annotation, and all the types and markers within it."""
    yield annotation
    for part in get_args(annotation):
        yield from annotation_parts(part)
