"""Models as plain data: drawing them and their events, and turning them into running code."""

import sys
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from itertools import count
from types import ModuleType
from uuid import UUID
from zoneinfo import ZoneInfo

KINDS = ["dataclass", "struct", "attrs", "pydantic"]
REQUIRED, VARYING = "(required)", "(varying)"
VALUES = {
    "int": [0, 7, -3, 10**12],
    "str": ["a", "é b", "", "12"],
    "bool": [True, False],
    "float": [0.5, -2.25],
    "Decimal": [Decimal("1.50"), Decimal("-0.25")],
    "date": [date(2024, 2, 29)],
    "datetime": [datetime(2025, 3, 25, 9, tzinfo=ZoneInfo("Europe/Paris")), datetime(2020, 1, 1)],
    "UUID": [UUID(int=5)],
    "bytes": [b"abc"],
    "Seconds": [1_700_000_000],
    "Milliseconds": [1_700_000_000_000],
}
_numbers = count(1)


def fresh(stem):
    return f"{stem}{next(_numbers)}"


@dataclass(eq=False)
class Type:
    """`kind` is a key of `VALUES`, or enum, list, tuple, set, dict, or class, which may be a union."""

    kind: str
    nullable: bool = False
    inner: "Type | None" = None
    key: str = "str"
    members: dict = field(default_factory=dict)
    classes: list = field(default_factory=list)
    name: str = field(default_factory=lambda: fresh("Colour"))


@dataclass(eq=False)
class Field:
    """`id` stays through renamings, and says which field a value was meant for."""

    type: Type
    default: object = REQUIRED
    id: str = field(default_factory=lambda: fresh("f"))
    name: str = ""
    former: list = field(default_factory=list)
    inherited: bool = False

    def __post_init__(self):
        self.name = self.id


@dataclass(eq=False)
class Class:
    fields: list
    id: str = field(default_factory=lambda: fresh("C"))
    name: str = ""
    former: list = field(default_factory=list)
    dropped: list = field(default_factory=list)
    tag: list = field(default_factory=list)
    """For a class of a union: the names that the field which tells it has had."""
    upcast: tuple | None = None
    """What revision 2 does to revision 1."""
    generic: bool = False
    declares_on_base: bool = False

    def __post_init__(self):
        self.name = self.id


@dataclass
class Model:
    kind: str
    events: list
    name: str = "shop.cart"
    former: list = field(default_factory=list)
    ignored: list = field(default_factory=list)
    rate: int = 1
    operator: str = "+"
    opening: int = 0
    bonus: int = 0
    padding: int = 0


def draw_type(random, depth=0):
    kinds = [*list(VALUES)[:-1], "int", "enum", "enum"] + ["list", "dict", "class", "class", "union"] * 2 * (
        depth < 2
    )
    match kind := random.choice(kinds):
        case "enum":
            values = random.choice([[1, 2, 3], ["r", "g", "b"]])
            found = Type(kind, members=dict(zip(["RED", "GREEN", "BLUE"], values, strict=True)))
        case "list" | "dict":
            found = Type(kind, inner=draw_type(random, depth + 1), key=random.choice(["str", "int"]))
        case "class":
            found = Type(kind, classes=[draw_class(random, depth + 1)])
        case "union":
            found = Type("class", classes=[draw_class(random, depth + 1, tag=["kind"]) for _ in range(2)])
        case _:
            found = Type(kind)
    found.nullable = random.random() < 0.25
    return found


def draw_field(random, depth=0):
    type = draw_type(random, depth)
    defaults = [REQUIRED, *[None] * type.nullable, *VALUES.get(type.kind, [])[:1]]
    return Field(type, random.choice(defaults), inherited=random.random() < 0.3)


def draw_class(random, depth=0, **keywords):
    fields = [draw_field(random, depth) for _ in range(random.randint(1, 3))]
    return Class(fields, generic=random.random() < 0.3, declares_on_base=random.random() < 0.3, **keywords)


def draw_event(random):
    """Its first field is a number that upcasts work on."""
    event = draw_class(random)
    event.fields.insert(0, Field(Type("int"), id="n", inherited=event.declares_on_base))
    return event


def draw_model(random):
    return Model(random.choice(KINDS), [draw_event(random) for _ in range(random.randint(2, 3))])


def draw_value(random, type):
    """An enum's is its member's name, and an instance is its class with its values by their fields' ids."""
    if type.nullable and random.random() < 0.3:
        return None
    match type.kind:
        case "enum":
            return random.choice(list(type.members))
        case "list" | "tuple" | "set":
            values = [draw_value(random, type.inner) for _ in range(random.randint(0, 3))]
            return sorted(set(values)) if type.kind == "set" else values
        case "dict":
            keys = random.sample(["1", "2", "x"] if type.key == "str" else [1, 2, 3], random.randint(0, 2))
            return {key: draw_value(random, type.inner) for key in keys}
        case "class":
            return draw_instance(random, random.choice(type.classes))
    return random.choice(VALUES[type.kind])


def draw_instance(random, cls):
    given = (it for it in cls.fields if it.default in (REQUIRED, VARYING) or random.random() < 0.7)
    return cls, {each.id: draw_value(random, each.type) for each in given}


def shown(value):
    """Text that differs wherever two values or their types do."""
    match value:
        case list() | tuple() | set():
            items = [shown(each) for each in value]
            return f"{type(value).__name__}{sorted(items) if isinstance(value, set) else items}"
        case dict():
            return str({repr(key): shown(each) for key, each in value.items()})
        case Enum():
            return value.name
        case _ if names := getattr(value, "FIELDS", None):
            return f"{type(value).__name__}{ {name: shown(getattr(value, name)) for name in names()} }"
    return repr(value)


_HEADING = """\
import dataclasses, datetime as clock, enum, uuid, zoneinfo
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Generic, Literal, Optional, TypeVar, Union
from uuid import UUID, uuid4
import attrs, msgspec, pydantic
from tests.changes.drawing import VALUES, shown
from wowquery import AggregateType, Epoch, FormerNames, event
T = TypeVar("T")
Seconds, Milliseconds = Annotated[int, Epoch("seconds")], Annotated[int, Epoch("milliseconds")]
"""
_FOLD = """
RATE = {0.rate}
@dataclasses.dataclass
class State:
    seen: list[str] = dataclasses.field(default_factory=list)
    total: int = {0.opening}
    def bonus(self):
        return {0.bonus}
def weigh(total, event):
    return total {0.operator} event.n * RATE
def evolve(state, event):
    state = state or State()
    return State([*state.seen, shown(event)], weigh(state.total, event) + state.bonus())
model = AggregateType(
    {0.name!r}, state=State, events=[{1}], evolve=evolve, former_names={0.former}, ignore_events={0.ignored}
)
"""
_OPENINGS = {
    "dataclass": "@dataclasses.dataclass(kw_only=True)\nclass {}({}):",
    "attrs": "@attrs.define(kw_only=True, slots=False)\nclass {}({}):",
    "struct": "class {}({}, kw_only=True):",
    "pydantic": "class {}({}):",
}
_ROOTS = {"dataclass": [], "attrs": [], "struct": ["msgspec.Struct"], "pydantic": ["pydantic.BaseModel"]}
_FACTORIES = {
    "dataclass": "dataclasses.field(default_factory=uuid4)",
    "attrs": "attrs.field(factory=uuid4)",
    "struct": "msgspec.field(default_factory=uuid4)",
    "pydantic": "pydantic.Field(default_factory=uuid4)",
}
_UPCASTS = {
    "scale": "{{**body, 'n': body['n'] * 100}}",
    "drop": "[] if body['n'] > 0 else body",
    "split": "[{{**body, 'n': 1}}, {0}(n=body['n'])]",
    "replace": "{0}(n=body['n']) if body['n'] > 0 else body",
}


class Program:
    """A model's code, written out and run as a module."""

    def __init__(self, drawn):
        self.drawn, self._lines = drawn, [_HEADING]
        for each in drawn.events:
            self._class(each, is_event=True)
        self._lines.append(_FOLD.format(drawn, ", ".join(each.name for each in drawn.events)))
        self.source = ("\n" + "# A comment.\n" * drawn.padding).join(self._lines)
        self.module = ModuleType(fresh("drawn_model_"))
        sys.modules[self.module.__name__] = self.module
        exec(self.source, vars(self.module))
        self.model = self.module.model

    def close(self):
        del sys.modules[self.module.__name__]

    def value(self, value, type):
        if value is None:
            return None
        match type.kind:
            case "enum":
                return getattr(self.module, type.name)[value]
            case "list" | "tuple" | "set":
                make = {"list": list, "tuple": tuple, "set": set}[type.kind]
                return make(self.value(each, type.inner) for each in value)
            case "dict":
                return {key: self.value(each, type.inner) for key, each in value.items()}
            case "class":
                return self.instance(*value)
        return value

    def instance(self, cls, values):
        given = {it.name: self.value(values[it.id], it.type) for it in cls.fields if it.id in values}
        return getattr(self.module, cls.name)(**given)

    def _annotation(self, type):
        match type.kind:
            case "enum":
                self._lines.append(f"{type.name} = enum.Enum({type.name!r}, {type.members})")
                text = type.name
            case "list" | "set" | "tuple":
                text = f"{type.kind}[{self._annotation(type.inner)}{', ...' * (type.kind == 'tuple')}]"
            case "dict":
                text = f"dict[{type.key}, {self._annotation(type.inner)}]"
            case "class":
                text = f"Union[{', '.join(map(self._class, type.classes))}]"
            case kind:
                text = kind
        return f"Optional[{text}]" if type.nullable else text

    def _class(self, cls, is_event=False):
        kind, own, inherited, argument = self.drawn.kind, [], [], None
        for each in cls.fields:
            annotation = self._annotation(each.type)
            if cls.generic and each.inherited and not argument:
                argument, annotation = annotation, "T"
            (inherited if each.inherited else own).append(self._field(each, annotation))
        if cls.tag:
            *former, name = cls.tag
            own.append(f"    {name}: {_renamed(f'Literal[{cls.id!r}]', former)} = {cls.id!r}")
        declaration = self._declaration(cls) if is_event else []
        bases = [*_ROOTS[kind], *["Generic[T]"] * bool(argument)]
        self._lines += declaration * cls.declares_on_base
        self._lines += [_OPENINGS[kind].format(f"{cls.id}Base", ", ".join(bases)), *inherited, "    pass"]
        self._lines += declaration * (not cls.declares_on_base)
        base = f"{cls.id}Base[{argument}]" if argument else f"{cls.id}Base"
        self._lines += [_OPENINGS[kind].format(cls.name, base), *own]
        self._lines.append(f"    def FIELDS(self): return {[each.name for each in cls.fields]}")
        return cls.name

    def _field(self, each, annotation):
        default = "" if each.default is REQUIRED else " = None"
        if each.default is VARYING:
            default = f" = {_FACTORIES[self.drawn.kind]}"
        elif each.default not in (REQUIRED, None):
            default = f" = VALUES[{each.type.kind!r}][{VALUES[each.type.kind].index(each.default)}]"
        return f"    {each.name}: {_renamed(annotation, each.former)}{default}"

    def _declaration(self, cls):
        upcast = cls.upcast and _UPCASTS[cls.upcast[0]].format(self._event_named(cls.upcast[-1]))
        revision = f", revision=2, upcast=lambda body, _: {upcast}" if upcast else ""
        return [f"@event(former_names={cls.former}, dropped={cls.dropped}{revision})"]

    def _event_named(self, id):
        return next((each.name for each in self.drawn.events if each.id == id), None)


def _renamed(annotation, former):
    return f"Annotated[{annotation}, FormerNames(*{former})]" if former else annotation
