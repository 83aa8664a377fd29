"""What is read off a Temporal workflow's class: its type's name, its handlers, and its sensitive values."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import wraps
from typing import Any, get_origin

from temporalio import workflow

from wowquery import InvalidCommit, ModelError, Sensitive
from wowquery.model.markers import strictest
from wowquery.model.named_queries.parameters import HandlerParameters
from wowquery.model.named_queries.registry import NamedQueries
from wowquery.model.schema.shapes import Opaque, reachable
from wowquery.model.schema.type_hints import resolve_annotation, signature_of
from wowquery.model.workflow import annotation_parts, attribute_annotations

_NEEDS_ESCAPING = re.compile(r"""['"\\\x00-\x1f]""")


class WorkflowDefinition:
    """A class that has `@workflow.defn`. `model` is what errors call it."""

    def __init__(self, model: str, cls: object) -> None:
        # The SDK has no public way to list a class's handlers.
        found = workflow._Definition.from_class(cls) if isinstance(cls, type) else None
        if found is None:
            raise ModelError(f"{model}: {cls!r} is not a Temporal workflow: give a class with @workflow.defn")
        if found.name is None:
            raise ModelError(f"{model}: {cls!r} is dynamic: give a class that is of one workflow type")
        # Temporal's visibility stores do not agree on how these are escaped in a query.
        if _NEEDS_ESCAPING.search(found.name):
            raise ModelError(
                f"{model}: the workflow type {found.name!r} has a quote or a backslash: rename it"
            )
        self.type_name = found.name
        self.unusable_queries: dict[str, str] = {}
        """Why each of these cannot be asked. They keep no other from working."""
        self._queries = {name: it.fn for name, it in found.queries.items() if name is not None}
        self.signals = {name: it.fn for name, it in found.signals.items() if name is not None}
        self.reply_types = {name: it.ret_type for name, it in found.queries.items()}
        self._model = model
        self._cls = found.cls
        self._run = found.run_fn
        self._inputs = [found.run_fn, *self.signals.values(), *(it.fn for it in found.updates.values())]
        self._parameters: dict[str, HandlerParameters] = {}

    def secrets(self) -> dict[str, Sensitive]:
        """By name, the marks in the class's attributes and in what its run, signals and updates take."""
        held = [
            *attribute_annotations(self._cls),
            *(it for each in self._inputs for it in _parameters_of(each)),
        ]
        found: dict[str, Sensitive] = {}
        for name, mark in _marks_in(held, set()):
            found[name] = strictest(found.get(name), mark) or mark
        return found

    def add_queries(self, queries: NamedQueries, safe: Collection[str], revealed: Collection[str]) -> None:
        """Register the class's queries with its model, which then checks their arguments and replies."""
        for name in sorted({*safe, *revealed} - self._queries.keys()):
            known = ", ".join(self._queries) or "none"
            raise ModelError(f"{self._model}: {self.type_name} has no query {name!r}: it has {known}")
        for name, method in self._queries.items():
            try:
                queries.add(_stand_in(method), name, "self", name in revealed, name in safe)
            except ModelError as error:
                self.unusable_queries[name] = str(error)

    def start_arguments(self, args: object) -> list[Any]:
        """Check the arguments of a start, and put them in order."""
        return self._arguments(f"the start of {self._model}", self._run, args)

    def signal_arguments(self, name: str, args: object) -> list[Any]:
        """Check the arguments of one of the class's signals, and put them in order."""
        return self._arguments(f"the signal {name!r} of {self._model}", self.signals[name], args)

    def _arguments(self, what: str, method: Callable[..., Any], args: object) -> list[Any]:
        # On first use, so that a handler with a type that cannot be checked keeps no other from working.
        if (parameters := self._parameters.get(what)) is None:
            parameters = self._parameters[what] = HandlerParameters(what, method, "self")
        return in_order(parameters, parameters.bind(args, InvalidCommit))


def in_order(parameters: HandlerParameters, bound: Mapping[str, Any]) -> list[Any]:
    """Checked arguments as Temporal passes them, by position. A default fills the place of one left out."""
    wanted = list(parameters.by_name.items())
    while wanted and wanted[-1][0] not in bound:
        wanted.pop()
    values = [(bound.get(name, it.default), it.codec.shape) for name, it in wanted]
    return [
        with_floats(value) if any(isinstance(it, Opaque) for it in reachable(shape)) else value
        for value, shape in values
    ]


def with_floats(value: Any) -> Any:
    """An untyped argument with its fractions as floats, since Temporal's converter takes no `Decimal`."""
    if isinstance(value, dict):
        return {key: with_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_floats(each) for each in value]
    return float(value) if isinstance(value, Decimal) else value


def _stand_in(method: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function that declares a query, even an async one. Only a worker calls the query itself."""
    return wraps(method)(lambda: None)


def _parameters_of(method: Callable[..., Any]) -> Iterator[tuple[str, object]]:
    for name, parameter in signature_of(method).parameters.items():
        with suppress(ModelError):
            yield name, resolve_annotation(name, method, parameter.annotation)


def _marks_in(annotated: Iterable[tuple[str, object]], visited: set[type]) -> Iterator[tuple[str, Sensitive]]:
    """Each mark, with the name that it is on, also within classes that wowquery could not store."""
    for name, annotation in annotated:
        for part in annotation_parts(annotation):
            if isinstance(part, Sensitive):
                yield name, part
            elif isinstance(cls := get_origin(part) or part, type) and cls not in visited:
                visited.add(cls)
                yield from _marks_in(attribute_annotations(cls), visited)
