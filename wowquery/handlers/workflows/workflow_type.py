"""The aggregate type that `@workflow` makes of a class.

The start and each signal become event classes, and folding those events drives a `WorkflowRun`. So a workflow
is stored, replayed and queried as any other aggregate type is.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

from wowquery.errors import AggregateNotFound, InvalidCommit, Rejected, VersionConflict
from wowquery.handlers.workflows.run import RunStatus, WorkflowRun
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.codec.exact import encode_json
from wowquery.model.event_classes import with_history_of
from wowquery.model.fold import Folded
from wowquery.model.markers import Index
from wowquery.model.named_queries.parameters import HandlerParameters, JsonArguments, checked_arguments
from wowquery.model.versions.description import ModelDescription
from wowquery.model.workflow import Workflow, sensitive_attributes


@dataclass(frozen=True)
class RunState:
    """The state in a workflow run's snapshot: whether it is `running`, `completed` or `failed`."""

    status: Annotated[RunStatus, Index()]


@dataclass(frozen=True)
class Signalled:
    """The event of a signal that has no `@signal` method."""

    signal: str
    args: dict[str, Any]


class WorkflowInput:
    """A workflow's start, or one of its signals, with an event class made from the method's parameters."""

    def __init__(self, name: str, what: str, method: Callable[..., Any]) -> None:
        self.name = name
        self.method = method
        self.parameters = HandlerParameters(what, method, "self")
        fields = [
            (field, each.annotation, dataclasses.field(**_field_default(each.required, each.default)))
            for field, each in self.parameters.by_name.items()
        ]
        self.event_class = with_history_of(
            method, dataclasses.make_dataclass(name, fields, frozen=True, kw_only=True)
        )

    def event(self, args: object) -> object:
        """Check the arguments, and return the event that stores them."""
        return self.event_class(**self.parameters.bind(args, InvalidCommit))


class WorkflowType(Workflow[RunState]):
    """A workflow as an aggregate type. It is also its own fold, whose accumulator is a `WorkflowRun`."""

    resumes = False

    def __init__(
        self, name: str, cls: Any, signals: Mapping[str, Callable[..., Any]], **options: Any
    ) -> None:
        self._cls = cls
        self._start = WorkflowInput("Started", f"the start of {name}", cls.run)
        self._signals = {it: WorkflowInput(it, f"the signal {it!r} of {name}", signals[it]) for it in signals}
        self._inputs = {each.event_class: each for each in (self._start, *self._signals.values())}
        events = [*self._inputs, Signalled]
        super().__init__(name, state=RunState, events=events, evolve=_unused, **options)
        self.code_of_state += [cls, cls.run, *(signals[it] for it in sorted(signals))]
        self.add_secrets(sensitive_attributes(cls))
        self._set_up_fold()

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        model = super().for_store(stored_name, description)
        model._set_up_fold()
        return model

    def _set_up_fold(self) -> None:
        self.fold = self
        self.guards_bodies = not self.expose_events

    def start_event(self, args: object) -> object:
        """Return the event that starts a run with these arguments."""
        return self._start.event(args)

    def signal_event(self, name: str, args: object) -> object:
        """Return the event that sends a run this signal."""
        if not isinstance(name, str):
            raise InvalidCommit.at("name", "invalid-value", f"is of type {type(name).__name__}: give text")
        if name in self._signals:
            return self._signals[name].event(args)
        given = checked_arguments(args, InvalidCommit)
        if isinstance(given, JsonArguments):
            return self.event_codec.from_json("Signalled", encode_json({"signal": name, "args": given}))
        return Signalled(name, dict(given))

    def check_new_commit(
        self, id: str, version: int, accumulator: WorkflowRun | None, encoded: EncodedEvents
    ) -> None:
        """Refuse a new commit that the run cannot take, such as a second start or an unknown signal."""
        event, *others = encoded.events
        which = f"{self.name} {id!r}"
        if others:
            raise InvalidCommit.at(
                "events", "invalid-value", "a workflow's commit is one start or one signal"
            )
        if type(event) is self._start.event_class:
            if accumulator is not None:
                raise VersionConflict(
                    f"{which} was started already: give each run an id of its own", version=version
                )
        elif accumulator is None:
            raise AggregateNotFound(f"there is no {which}: start it first")
        elif accumulator.status != "running":
            raise Rejected(f"{which} is {accumulator.status}, and takes no more signals", accumulator.status)
        elif isinstance(event, Signalled) and event.signal != accumulator.receiving:
            raise InvalidCommit.at("name", "unknown-value", self._unknown_signal(event.signal, accumulator))

    def apply(self, accumulator: WorkflowRun | None, events: Sequence[Any]) -> Folded:
        """Deliver stored events to the run, or to a new one."""
        run = accumulator or WorkflowRun(self.name, self.queries, self.has_secrets)
        for event in events:
            # Changed code may end a run before the last of the signals that were stored for it.
            if run.status == "running":
                self._deliver(run, event)
        return Folded(run, False)

    def state(self, accumulator: WorkflowRun) -> RunState:
        """Return the state that the run's snapshot holds."""
        return RunState(accumulator.status)

    def _deliver(self, run: WorkflowRun, event: Any) -> None:
        body, known = self.event_codec.encode([event], lenient=True).bodies[0], self._inputs.get(type(event))
        args = partial(_decode_arguments, body.decode, body.json)
        if known is None:
            run.signal(event.signal, None, args)
        elif known is self._start:
            run.start(self._cls, args())
        else:
            run.signal(known.name, known.method, args)

    def _unknown_signal(self, name: str, run: WorkflowRun) -> str:
        taken = dict.fromkeys([*self._signals, *filter(None, [run.receiving])])
        return (
            f"{self.name} has no signal {name[:100]!r}, and this run is not waiting to receive one: "
            f"it takes {', '.join(taken) or 'none'}"
        )


def _unused(state: RunState, event: object) -> RunState:
    """Stands for `evolve`, as a workflow is its own fold."""
    return state


def _field_default(required: bool, value: Any) -> dict[str, Any]:
    return {} if required else {"default_factory": lambda: value}


def _decode_arguments(decode: Callable[[bytes], Any], json: bytes) -> dict[str, Any]:
    event = decode(json)
    return event.args if isinstance(event, Signalled) else vars(event)
