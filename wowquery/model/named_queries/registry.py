"""Holds the named queries of one model, and checks and compiles each handler when it is registered."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import UNSET

from wowquery.errors import ModelError
from wowquery.model.markers import Sensitive
from wowquery.model.named_queries.parameters import HandlerParameters
from wowquery.model.named_queries.replies import ReplyCodec
from wowquery.model.schema.type_hints import resolve_annotation, signature_of

T = TypeVar("T")

_NAME = re.compile(r"(?!__)[\w.-]{1,100}")
_MAX_CACHED = 256


class NamedQuery(NamedTuple):
    """One named query: its handler, with the codecs of its arguments and its reply."""

    name: str
    function: Callable[..., Any]
    parameters: HandlerParameters
    reply: ReplyCodec
    revealed: bool
    """Whether the handler sees `display` values unmasked."""
    takes_subject: bool
    """Whether its first parameter is for the state, or for a workflow's `self`."""
    safe: bool
    """Whether a workflow's author declares that the reply gives away nothing but in its `Sensitive`
    fields."""


class NamedQueries:
    """The named queries of one model.

    `sensitive` has the names of the model's sensitive fields, which are masked in replies too.
    """

    def __init__(self, model: str, sensitive: Mapping[str, Sensitive]) -> None:
        self._model = model
        self._sensitive = sensitive
        self._compiled: dict[object, Any] = {}
        self.by_name: dict[str, NamedQuery] = {}

    def add(
        self, function: Callable[..., Any], name: str | None, subject: str, revealed: bool, safe: bool = False
    ) -> None:
        """Register a handler, under its own name if `name` is `None`. `subject` says what it takes first."""
        name = getattr(function, "__name__", "") if name is None else name
        self._check_declaration(name, function, revealed, safe)
        signature = self._compile_signature(name, function, UNSET, subject)
        self.by_name[name] = NamedQuery(name, function, *signature, revealed, takes_subject=True, safe=safe)

    def with_sensitive_names(self, sensitive: Mapping[str, Sensitive]) -> "NamedQueries":
        """The same queries, compiled again for a model that has these sensitive names."""
        queries = NamedQueries(self._model, sensitive)
        for each in self.by_name.values():
            queries.add(each.function, each.name, "the state", each.revealed, each.safe)
        return queries

    def for_run(
        self, name: str, function: Callable[..., Any], returns: Any, revealed: bool, safe: bool
    ) -> NamedQuery:
        """Compile a query that a run registers for itself. It takes only the caller's arguments."""
        self._check_declaration(name, function, revealed, safe)
        # It is registered again by each run, and at each replay.
        code = getattr(inspect.unwrap(function), "__code__", None)
        compile = partial(self._compile_signature, name, function, returns, None)
        signature = compile() if code is None else self._cached((name, code, returns), compile)
        return NamedQuery(name, function, *signature, revealed, takes_subject=False, safe=safe)

    def reply_codec(self, annotation: Any) -> ReplyCodec:
        """The codec of the type that a caller gave as `returns`."""
        return self._cached((annotation,), lambda: ReplyCodec(annotation, "returns", self._sensitive))

    def label(self, name: str) -> str:
        """What messages call a query."""
        return f"the query {name!r} of {self._model}"

    def _cached(self, key: object, compile: Callable[[], T]) -> T:
        """Compile once for each key. The cache is a plain dict, as several threads may share a model."""
        try:
            found: T | None = self._compiled.get(key)
        except TypeError:
            return compile()
        if found is None:
            if len(self._compiled) >= _MAX_CACHED:
                self._compiled.clear()
            found = self._compiled[key] = compile()
        return found

    def _check_declaration(self, name: object, function: object, revealed: object, safe: object) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ModelError(
                f"{self._model}: {name!r} cannot name a query: give up to 100 letters, digits, _, - and ., "
                "and leave names that start with __ to the built-in queries"
            )
        if name in self.by_name:
            raise ModelError(f"{self._model} has two queries named {name!r}: rename one")
        if not is_synchronous(function):
            raise ModelError(f"{self.label(name)} must be a function that returns its reply, not async")
        for keyword, given in (("revealed", revealed), ("safe", safe)):
            if type(given) is not bool:
                raise ModelError(f"{self.label(name)}: {keyword} must be True or False")

    def _compile_signature(
        self, name: str, function: Callable[..., Any], returns: Any, subject: str | None
    ) -> tuple[HandlerParameters, ReplyCodec]:
        what = self.label(name)
        if returns is UNSET:
            returns = resolve_annotation(what, function, signature_of(function).return_annotation)
        return HandlerParameters(what, function, subject), ReplyCodec(
            returns, f"{name}.reply", self._sensitive
        )


def is_synchronous(function: object) -> bool:
    """Whether calling a function runs its body to the end: it is neither async nor a generator."""
    lazy = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction
    return callable(function) and not any(test(function) for test in lazy)
