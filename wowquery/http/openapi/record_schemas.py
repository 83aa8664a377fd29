"""Turns the shapes of a model's records into JSON Schemas, masked as a caller gets them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias, assert_never

from wowquery.gateway.targets import QueryTarget
from wowquery.model.markers import Sensitive
from wowquery.model.masking.masker import Masker
from wowquery.model.schema.shapes import (
    Either,
    ListOf,
    MapOf,
    Object,
    Opaque,
    Reference,
    Scalar,
    Shape,
    ValueType,
)

Json: TypeAlias = dict[str, Any]

_NULL = {"type": "null"}
_TITLES = {"snapshot": "Snapshot", "events": "Commit", "dataset": "Row"}
# JSON Schema's formats of times demand an offset, and that of durations takes no fraction or sign.
_SCALARS: dict[ValueType, Json] = {
    "text": {"type": "string"},
    "uuid": {"type": "string", "format": "uuid"},
    "boolean": {"type": "boolean"},
    "integer": {"type": "integer", "format": "int64"},
    "float": {"type": "number", "format": "double"},
    "decimal": {"type": "number", "format": "decimal"},
    "instant": {"type": "string", "description": "An ISO 8601 date and time, in UTC if it has no offset."},
    "date": {"type": "string", "format": "date"},
    "time": {"type": "string", "description": "An ISO 8601 time of day."},
    "duration": {"type": "string", "description": "An ISO 8601 duration."},
}


def reference(name: str) -> Json:
    """Refer to a schema among the document's components."""
    return {"$ref": f"#/components/schemas/{name}"}


def object_of(**members: Json) -> Json:
    """Return the schema of an object that has exactly these members."""
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


class RecordSchemas:
    """Builds the schemas of one document. Each object is added to `schemas` under a name, and referred to.

    `targets` are those that the document describes. A reference to any other model is left out.
    """

    def __init__(self, revealed: bool, targets: Iterable[QueryTarget] = ()) -> None:
        self._snapshots = {
            each.name: each for each in targets if each.declared_rules.schema.kind == "snapshot"
        }
        self.schemas: dict[str, Json] = {}
        self._masking = Masker(revealed)
        self._names: dict[tuple[int, Sensitive | None, bool], str] = {}
        self._roots: dict[QueryTarget, Object] = {}

    def record(self, target: QueryTarget, projected: bool = False) -> Json:
        """Return the schema of a target's records. A `projected` one may lack any member at any depth."""
        name = f"{target.name}.{'Projected' * projected}{_TITLES[target.declared_rules.schema.kind]}"
        schema = self._schema(self._roots.setdefault(target, _visible_shape(target)), name, None, projected)
        properties = self._referred_to(schema)["properties"]
        if (references := self.references(target)) and "refs" not in properties:
            # Before its members are made, since references may lead back here.
            properties["refs"] = {"type": "object", "description": "The targets that `include` asked for."}
            properties["refs"]["properties"] = {
                name: self._included(each, projected) for name, each in references.items()
            }
        return schema

    def references(self, target: QueryTarget) -> dict[str, Reference]:
        """Return a target's references to the models that the document describes, by name."""
        declared = target.declared_rules.schema.references
        return {name: each for name, each in declared.items() if each.target in self._snapshots}

    def members(self, target: QueryTarget, *names: str) -> Json:
        """Return the schema of an object that has these members of a record."""
        record = self._referred_to(self.record(target))
        properties = {name: record["properties"][name] for name in names}
        return {"type": "object", "properties": properties, "required": list(names)}

    def value(self, shape: Shape, name: str) -> Json:
        """Return the schema of a named query's reply, as the caller gets it."""
        return self._schema(shape, name, None, False)

    def argument(self, shape: Shape, name: str) -> Json:
        """Return the schema of a named query's argument, which nothing masks."""
        plain = RecordSchemas(revealed=True)
        plain.schemas, plain._masking = self.schemas, _NoMasking(revealed=True)
        return plain.value(shape, name)

    def _referred_to(self, schema: Json) -> Json:
        return self.schemas[schema["$ref"].rpartition("/")[2]]

    def _included(self, declared: Reference, projected: bool) -> Json:
        record = _or_null(self.record(self._snapshots[declared.target], projected))
        return {"type": "array", "items": record} if declared.many else record

    def _schema(self, shape: Shape, name: str, above: Sensitive | None, projected: bool) -> Json:
        mark = self._masking.sensitivity_of(shape, above)
        match shape:
            case Scalar():
                schema = _masked(shape) if mark else _scalar(shape)
            case Opaque():
                schema = _masked(shape) if mark else {}
            case Object():
                schema = self._object(shape, name, mark, projected)
            case ListOf(element):
                schema = {"type": "array", "items": self._schema(element, name, mark, projected)}
            case MapOf(value):
                schema = {
                    "type": "object",
                    "additionalProperties": self._schema(value, name, mark, projected),
                }
            case Either(options):
                each = [self._schema(option, name, mark, projected) for option in options.values()]
                schema = {"anyOf": each + [_NULL] * self._masking.hides_anything(shape, mark)}
            case _:
                assert_never(shape)
        return _or_null(schema) if shape.nullable else schema

    def _object(self, shape: Object, name: str, mark: Sensitive | None, projected: bool) -> Json:
        key = id(shape.members), mark, projected
        if key not in self._names:
            name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
            while name in self.schemas:
                name += "_"
            self._names[key], self.schemas[name] = name, {}
            members = shape.members.items()
            self.schemas[name] = {
                "type": "object",
                "properties": {
                    it: self._schema(each, f"{name}.{it}", mark, projected) for it, each in members
                },
                "required": [it for it, each in members if not (each.optional or projected)],
            }
        return reference(self._names[key])


class _NoMasking(Masker):
    def sensitivity_of(self, shape: Shape, above: Sensitive | None = None) -> None:
        return None


def _visible_shape(target: QueryTarget) -> Object:
    """Return the shape of a target's records, without the event bodies if callers do not get those."""
    root = target.declared_rules.schema.root
    if target.declared_rules.schema.kind != "events" or not target.declared_rules.guards_bodies:
        return root
    events: Any = root.members["events"]
    without_body = Object({name: each for name, each in events.element.members.items() if name != "body"})
    return Object({**root.members, "events": replace(events, element=without_body)})


def _scalar(shape: Scalar) -> Json:
    if shape.millis:
        return _SCALARS["integer"] | {"description": "Epoch milliseconds."}
    schema = _SCALARS[shape.type]
    if shape.enum and shape.type in ("text", "boolean", "integer", "float"):
        return schema | {"enum": list(shape.enum)}
    return schema | {"description": f"Epoch {shape.epoch}."} if shape.epoch else schema


def _masked(shape: Scalar | Opaque) -> Json:
    if isinstance(shape, Scalar) and shape.type == "text" and shape.enum is None:
        return {"type": "string", "description": "Sensitive: masked with `*`."}
    return _NULL | {"description": "Sensitive: always null."}


def _or_null(schema: Json) -> Json:
    if not schema or schema.get("type") == "null" or _NULL in schema.get("anyOf", ()):
        return schema
    return {"anyOf": [*schema.get("anyOf", [schema]), _NULL]}
