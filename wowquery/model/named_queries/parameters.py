"""Checks a caller's arguments against the parameters of a handler, or of a workflow's `run` or signal."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any

from wowquery.errors import InvalidCommit, ModelError, Violation, WowError
from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.values import Codec
from wowquery.model.masking.masker import Masker
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.type_hints import resolve_annotation, signature_of
from wowquery.model.value_errors import LONE_SURROGATE, from_decode_error

_BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
_BY_POSITION = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY
_MAX_UNKNOWN_REPORTED = 10


class JsonArguments(dict[str, Any]):
    """Arguments that were sent as JSON, where text stands for a date and an object for a class."""


class HandlerParameter:
    """One parameter, with the codec that checks and copies its argument."""

    def __init__(self, what: str, given: inspect.Parameter, annotation: Any) -> None:
        self.annotation = annotation
        self.default = given.default
        self.required = given.default is given.empty
        declared = AnnotationParser().parse(annotation, f"{what}.{given.name}")
        self.codec = Codec[Any](declared, ShapeBuilder().shape([declared]), given.name)


class HandlerParameters:
    """The parameters of a function, to which a caller's arguments are bound by name.

    `what` is what errors call the function. `subject` says what its first parameter takes, such as the state,
    if that is not the caller's to give.
    """

    def __init__(self, what: str, function: Callable[..., Any], subject: str | None) -> None:
        self._what = what
        given = list(signature_of(function).parameters.values())
        if subject is not None and not (given and given.pop(0).kind in _BY_POSITION):
            raise ModelError(f"{what} needs a first parameter for {subject}")
        for each in given:
            if each.kind not in _BY_NAME:
                raise ModelError(f"{what} has the parameter {each}: arguments go by name, so name each one")
        self.by_name = {
            each.name: HandlerParameter(what, each, resolve_annotation(what, function, each.annotation))
            for each in given
        }
        # Not for a query that a run registers: that is compiled once, but each run has its own defaults.
        self._mutable_defaults = [it for it in given if subject and not isinstance(it.default, Hashable)]
        self.sensitive = any(
            Masker(revealed=False).hides_anything(it.codec.shape) for it in self.by_name.values()
        )

    def bind(self, args: object, error: type[WowError]) -> dict[str, Any]:
        """Return private copies of the arguments. `error` names each that is missing, unknown or unfit."""
        given = checked_arguments(args, error)
        bound, faults = {}, self._unknown_arguments(given) if given else []
        for name, parameter in self.by_name.items():
            if name in given:
                try:
                    bound[name] = _checked_copy(name, parameter, given)
                except InvalidCommit as invalid:
                    faults += [Violation(it.path, "value-mismatch", it.message) for it in invalid.violations]
            elif parameter.required:
                wanted = parameter.codec.declared.label
                faults.append(Violation(name, "value-mismatch", f"is missing: {self._what} needs a {wanted}"))
        if faults:
            raise error(violations=faults)
        for each in self._mutable_defaults:
            if each.name not in bound:
                # The default is shared by all callers, so a change to it would reach the next one.
                bound[each.name] = deepcopy(each.default)
        return bound

    def _unknown_arguments(self, given: Mapping[str, Any]) -> list[Violation]:
        message = f"is not an argument of {self._what}, which takes {', '.join(self.by_name) or 'none'}"
        unknown = [name for name in given if name not in self.by_name]
        return [
            Violation(str(name)[:100], "unknown-field", message) for name in unknown[:_MAX_UNKNOWN_REPORTED]
        ]


def checked_arguments(args: object, error: type[WowError]) -> Mapping[str, Any]:
    """A caller's `args` as a mapping. `None` gives an empty one, and anything else raises `error`."""
    if args is None:
        return {}
    if not isinstance(args, Mapping):
        raise error.at("args", "value-mismatch", f"is of type {type(args).__name__}: give a mapping by name")
    return args


def _checked_copy(name: str, parameter: HandlerParameter, given: Mapping[str, Any]) -> Any:
    """Copy an argument by encoding and decoding it, which checks it against its parameter's type."""
    value = given[name]
    if isinstance(given, JsonArguments):
        try:
            value = parameter.codec.from_json(encode_json(value))
        except UnicodeEncodeError:
            raise InvalidCommit.at(name, "invalid-value", LONE_SURROGATE) from None
        except Exception as error:
            invalid = from_decode_error(error).prefixed(name)
            raise InvalidCommit.at(invalid.path, "invalid-value", invalid.reason) from None
    return parameter.codec.encode(value).copy
