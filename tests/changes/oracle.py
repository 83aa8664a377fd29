"""What a drawn model must make of the events that another one wrote. It uses nothing of wowquery."""

from decimal import Decimal

from tests.changes.drawing import REQUIRED, VARYING


class Unreadable(Exception):
    """No answer may be given from this event."""


def as_stored(model, cls, values):
    """Defaults are stored, but for a `None` that a pydantic event was never given."""
    omitted = [it.id for it in cls.fields if model.kind == "pydantic" and it.default is None]
    stored = {it.id: it.default for it in cls.fields if it.id not in omitted} | values
    return cls, {it.id: _as_stored(model, stored[it.id], it.type) for it in cls.fields if it.id in stored}


def _as_stored(model, value, type):
    if value is None:
        return None
    if type.kind == "dict":
        return {key: _as_stored(model, each, type.inner) for key, each in value.items()}
    if type.inner:
        return [_as_stored(model, each, type.inner) for each in value]
    return as_stored(model, *value) if type.classes else value


class Reader:
    """`has_doubts` once a field was lost and another gained, which may be refused as a likely rename."""

    def __init__(self, model):
        self._model = model
        self._lost = self._gained = False

    @property
    def has_doubts(self):
        return self._lost and self._gained

    def events(self, written, values):
        if written.name in self._model.ignored:
            return []
        cls = next((each for each in self._model.events if each.id == written.id), None)
        if cls is None or not _are_linked(written, cls) or (written.upcast and not cls.upcast):
            raise Unreadable
        if written.upcast or not cls.upcast:
            return [self._instance(written, values, cls, cls)]
        kind, n = cls.upcast[0], values["n"]
        other = next(each for each in self._model.events if each.id == cls.upcast[-1]), {"n": n}
        if n > 0 and kind in ("drop", "replace"):
            return [other] * (kind == "replace")
        changed = values | {"n": {"scale": n * 100, "split": 1}.get(kind, n)}
        return [self._instance(written, changed, cls, cls), *[other] * (kind == "split")]

    def _instance(self, written, values, cls, event):
        before, read = {each.id: each for each in written.fields}, {}
        for each in cls.fields:
            if each.id in values:
                if not _are_linked(before[each.id], each):
                    raise Unreadable
                read[each.id] = self._value(values[each.id], before[each.id].type, each.type, event)
            elif each.default in (REQUIRED, VARYING):
                raise Unreadable
            else:
                self._gained = True
        self._lost |= any(before[id].name not in event.dropped for id in values.keys() - read.keys())
        return cls, read

    def _value(self, value, written, type, event):
        if value is None:
            if not type.nullable:
                raise Unreadable
            return None
        if type.kind == "dict":
            return {
                _key(key, type.key): self._value(it, written.inner, type.inner, event)
                for key, it in value.items()
            }
        if type.inner:
            return [self._value(each, written.inner, type.inner, event) for each in value]
        for cls in type.classes:
            if cls.id == value[0].id:
                return self._instance(*value, cls, event)
        if type.classes or (type.kind == "enum" and type.members.get(value) != written.members[value]):
            raise Unreadable
        return _scalar(value, written.kind, type.kind)


def _are_linked(first, second):
    """Whether both know the name that the log has."""
    return bool({first.name, *first.former} & {second.name, *second.former})


def _key(key, kind):
    if kind == "int" and not str(key).isdigit():
        raise Unreadable
    return int(key) if kind == "int" else str(key)


def _scalar(value, written, kind):
    match written, kind:
        case _ if written == kind:
            return value
        case "int", "Decimal":
            return Decimal(value)
        case "date", "str":
            return value.isoformat()
        case "Decimal", "int" if value == int(value):
            return int(value)
    raise Unreadable
