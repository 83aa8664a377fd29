"""`Projection`, by which an application declares a model that is folded from other models' events."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from types import UnionType
from typing import Any, Literal, Self, TypeAlias, TypeVar

from wowquery.errors import InvalidCommit, ModelError
from wowquery.model.aggregate import AggregateType, Model, is_plain_function, model_of, name_of
from wowquery.model.caller import Caller
from wowquery.model.fold import DELETED, Deleted, Folded
from wowquery.model.identifiers import Identifier, identifier, model_name
from wowquery.model.masking.inheritance import merge_strictest, sensitive_fields
from wowquery.model.masking.masker import check_maskable
from wowquery.model.results import Snapshot
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.value_errors import safe_cause
from wowquery.model.versions.description import ModelDescription
from wowquery.model.versions.stored_types import digest_of

S = TypeVar("S")

KeyedEvent: TypeAlias = tuple[Any, Snapshot[Any], str]
"""An event, its aggregate's snapshot just after the event's commit, and the id of a row that it feeds."""

_WHY_INHERITED = (
    "It has the mark of a source's field of that name: if they hold different things, rename it, or list it "
    "in not_sensitive"
)


class Projection(AggregateType[S]):
    """A model whose rows are folded from the events of one or more aggregate types, in the store's order.

        balances = Projection(
            "billing.balance", state=Balance, sources=[invoices, payments],
            key=lambda event, source: source.state.customer_id, evolve=evolve_balance,
        )

    Its rows are read as an aggregate type's snapshots are. It has no log, so nothing is appended to it. A
    wrong declaration raises `ModelError`.

    - `sources`: aggregate types whose logs are in one store.
    - `key`: takes an event and `source`, its aggregate's `Snapshot` just after the event's commit. It returns
      the id of the row that the event feeds, a list of ids, or `None`. A row is in its events' tenant.
    - `evolve`: takes a row's state, which is `None` at first, the event and `source`. It returns the new
      state, or `DELETED`. While there is no state, `None` or `DELETED` makes no row. If it has a fourth
      parameter with no default, that gets the row's id as text.
    - `owner`, `space`: functions of a state, which give its row's owner and space. A row has none otherwise.
    - `ownership`: `"none"` if no source has owners and `owner` is not given, and otherwise `"owner"`.
    - `policy`: required if a source has one.
    - `not_sensitive`: fields not to mask, though a source has, or earlier code had, such a sensitive field.

    `state`, `revision`, `track_code` and `indexes` are as for `AggregateType`. The functions may run more
    than once for an event, so they must have no side effects.
    """

    resumes = True

    def __init__(
        self,
        name: str,
        *,
        state: type[S] | UnionType,
        sources: Sequence[AggregateType[Any] | type],
        key: Callable[[Any, Snapshot[Any]], Identifier | list[Any] | None],
        evolve: Callable[[Any, Any, Snapshot[Any]], S | Deleted | None]
        | Callable[[Any, Any, Snapshot[Any], str], S | Deleted | None],
        owner: Callable[[Any], Identifier | None] | None = None,
        space: Callable[[Any], Identifier | None] | None = None,
        revision: int = 1,
        track_code: bool = True,
        not_sensitive: Sequence[str] = (),
        ownership: Literal["owner", "none"] | None = None,
        policy: Callable[[Caller], Any] | None = None,
        indexes: Sequence[Sequence[str]] = (),
    ) -> None:
        self.sources = _checked_sources(model_name(name, "projection"), sources)
        self._key, self._owner, self._space = key, owner, space
        self._evolve_row, self._takes_id = evolve, not is_plain_function(evolve, 3)
        has_owners = owner is not None or any(each.ownership == "owner" for each in self.sources)
        super().__init__(
            name,
            state=state,
            events=[],
            evolve=evolve,  # type: ignore[arg-type]
            revision=revision,
            track_code=track_code,
            not_sensitive=not_sensitive,
            ownership=ownership or ("owner" if has_owners else "none"),
            policy=policy,
            indexes=indexes,
        )
        for index in self.events.schema.indexes:
            raise ModelError(f"{name}: indexes names {', '.join(index)}, but a projection has no events")
        self.code_of_state += [key, owner, space]
        self._inherit_sensitivity()
        check_maskable(self.state_codec.shape, "state", _WHY_INHERITED)

    @property
    def fingerprint(self) -> str:
        """The id of the generation of its rows: a digest of its types and code, and of its sources'."""
        return digest_of([super().fingerprint, sorted(each.fingerprint for each in self.sources)])

    @property
    def own_scope(self) -> list[str]:
        """Those of `owner` and `space` that it has a function for."""
        return [role for role, function in (("owner", self._owner), ("space", self._space)) if function]

    def with_sources(self, sources: Sequence[AggregateType[Any]]) -> Self:
        """A copy with its sources as they are adjusted to their store, which may mask more fields."""
        model = copy(self)
        model.sources = tuple(sources)
        model._inherit_sensitivity()
        return model

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        model = super().for_store(stored_name, description)
        model.fold = model
        return model

    def ids_of(self, event: object, source: Snapshot[Any]) -> Collection[str]:
        """The ids of the rows that an event feeds. Raises `InvalidCommit` if `key` fails."""
        found = self._call("key", event, self._key, event, source)
        if found is None:
            return ()
        if type(found) is not list:
            return (_checked_id("key", event, found),)
        return dict.fromkeys([_checked_id("key", event, each) for each in found if each is not None])

    def apply(self, accumulator: Any, events: Sequence[KeyedEvent]) -> Folded:
        """As `Fold.apply`, for the events of one commit that feed a row. The state may stay `None`."""
        state, deleted = accumulator, False
        for each in events:
            event, arguments = each[0], each if self._takes_id else each[:2]
            result = self._call("evolve", event, self._evolve_row, state, *arguments)
            if result is None and state is not None:
                raise _failure("evolve", event, "returned None: return the state, or DELETED")
            if not (deleted := result is DELETED):
                state = result
        return Folded(state, deleted)

    def state(self, accumulator: Any) -> Any:
        """As `Fold.state`."""
        return accumulator

    def scope_of(self, state: S, event: object) -> tuple[str | None, str | None]:
        """The owner and the space of a row that has this state after an event."""
        owner = self._owner and self._call("owner", event, self._owner, state)
        space = self._space and self._call("space", event, self._space, state)
        return (
            None if owner is None else _checked_id("owner", event, owner),
            None if space is None else _checked_id("space", event, space),
        )

    def _call(self, name: str, event: object, function: Callable[..., Any], *arguments: object) -> Any:
        """Call one of the application's functions. Whatever it raises becomes `InvalidCommit`."""
        try:
            return function(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            has_secrets = any(each._has_secrets or each.guards_bodies for each in (self, *self.sources))
            raise _failure(name, event, f"raised {type(error).__name__}") from safe_cause(error, has_secrets)

    def _inherit_sensitivity(self) -> None:
        """Mask each field whose name is that of a sensitive field of a source."""
        names = merge_strictest(*(each._sensitive_names for each in self.sources))
        self._inherited_by_state = {name: it for name, it in names.items() if name not in self.not_sensitive}
        if self._inherited_by_state:
            declared = self.state_codec.declared
            self._compile(declared, ShapeBuilder(self._inherited_by_state).shape([declared]), [])
            self._sensitive_names = merge_strictest(self._sensitive_names, self._inherited_by_state)
            self.sensitive_fields = sensitive_fields(self.state_codec.shape, [])
            self.queries = self.queries.with_sensitive_names(self._sensitive_names)
        self.fold = self

    def _fold_checks(self, events: object, evolve: object) -> Iterator[tuple[bool, str]]:
        yield is_plain_function(self._key, 2), "key must be a function of an event and its source, not async"
        yield (
            is_plain_function(evolve, 3 + self._takes_id),
            "evolve must be a function of a state, an event and its source, and perhaps an id, not async",
        )
        for name, function in ("owner", self._owner), ("space", self._space):
            is_valid = function is None or is_plain_function(function, 1)
            yield is_valid, f"{name} must be a function of a state, not async"
        for source in self.sources:
            yield (
                source.policy is None or self.policy is not None,
                f"its source {source.name} has a policy, which cannot be applied to these rows: give it a "
                "policy of its own, if only `lambda caller: F.match_all()`, which narrows nothing",
            )


def check_sources(models: Collection[Model]) -> None:
    """Raise `ModelError` if a source of a projection is not among a plane's models."""
    for model in models:
        for source in model.sources if isinstance(model, Projection) else ():
            if source not in models:
                raise ModelError(
                    f"{model.name}: its source {source.name} is not among this plane's models: add it"
                )


def _checked_sources(name: str, given: object) -> tuple[AggregateType[Any], ...]:
    if not isinstance(given, list | tuple) or not given:
        raise ModelError(f"{name}: sources must be a list of one or more aggregate types")
    sources = tuple(dict.fromkeys(map(model_of, given)))
    for source in sources:
        if isinstance(source, Projection):
            raise ModelError(f"{name}: {source.name} is a projection, which has no events: list its sources")
        if not isinstance(source, AggregateType):
            raise ModelError(
                f"{name}: the source {name_of(source)} is no aggregate type: give an AggregateType or a "
                "@workflow class"
            )
    return sources


def _checked_id(function: str, event: object, value: object) -> str:
    """The text of an id that one of the application's functions returned."""
    if isinstance(value, tuple) and function == "key":
        raise _failure(
            function, event, "returned a tuple: return a list for several rows, or join it into a str"
        )
    if isinstance(value, bool) or not isinstance(value, Identifier):
        lists = "a list of those, " if function == "key" else ""
        wanted = f"return a str, an int, a UUID, {lists}or None"
        raise _failure(function, event, f"returned a value of type {type(value).__name__}: {wanted}")
    if value == "":
        raise _failure(function, event, "returned an empty id: return None if there is none")
    try:
        return identifier(value, function)
    except InvalidCommit as error:
        raise _failure(function, event, f"returned an id that {error.violations[0].message}") from None


def _failure(function: str, event: object, what: str) -> InvalidCommit:
    return InvalidCommit(f"{function}, given {type(event).__name__}, {what}")
