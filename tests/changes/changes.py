"""The changes that can be made to a drawn model. Each gives False if the model has no place for it."""

from tests.changes.drawing import (
    KINDS,
    REQUIRED,
    VALUES,
    VARYING,
    Class,
    Field,
    Type,
    draw_class,
    draw_event,
    draw_field,
    fresh,
)

CHANGES = {}


def change(function):
    CHANGES[function.__name__] = function
    return function


def _parts(event):
    """Each class, field and type in an event, but for the number that upcasts work on."""
    yield event
    for each in event.fields:
        if each.id != "n":
            yield each
            type = each.type
            while type is not None:
                yield type
                for cls in type.classes:
                    yield from _parts(cls)
                type = type.inner


def _one(random, model, kind, fits=lambda it: True):
    """An upcast is written for its class as it is, so that one is left alone."""
    targets = [each.upcast[-1] for each in model.events if each.upcast]
    events = [each for each in model.events if not each.upcast and each.id not in targets]
    found = [it for each in events for it in _parts(each) if isinstance(it, kind) and fits(it)]
    return random.choice(found) if found else None


def at(kind, fits=lambda it: True):
    """For a change to one class, field or type that `fits`."""

    def declare(function):
        def apply(random, model):
            if part := _one(random, model, kind, fits):
                function(random, model, part)
            return bool(part)

        CHANGES[function.__name__] = apply

    return declare


def _is_event(cls):
    return any(each.id == "n" for each in cls.fields)


def _has_others(cls):
    return len(cls.fields) > 1


def _defaulted():
    return Field(Type("int"), 7)


def _remove_field(random, model, cls):
    cls.fields.remove(gone := random.choice([each for each in cls.fields if each.id != "n"]))
    return gone, next(each for each in model.events if cls in _parts(each))


def _reset_default(model, type):
    for each in (it for event in model.events for it in _parts(event) if isinstance(it, Field)):
        if each.type is type:
            each.default = REQUIRED


@change
def reformat(random, model):
    model.padding += 1


@change
def change_constant(random, model):
    model.rate += 1


@change
def change_helper(random, model):
    model.operator = "-" if model.operator == "+" else "+"


@change
def change_method(random, model):
    model.bonus += 1


@change
def change_default_of_state(random, model):
    model.opening += 1


@change
def change_library(random, model):
    model.kind = random.choice([kind for kind in KINDS if kind != model.kind])


@change
def rename_model(random, model):
    model.former, model.name = [*model.former, model.name], fresh("shop.basket")


@change
def add_event(random, model):
    model.events.append(draw_event(random))


@at(Class, _is_event)
def remove_event(random, model, cls):
    model.events[model.events.index(cls)] = draw_event(random)


@at(Class, _is_event)
def ignore_event(random, model, cls):
    model.ignored += [cls.name, *cls.former]
    model.events.remove(cls)
    model.events += [] if model.events else [draw_event(random)]


@at(Class)
def rename_class(random, model, cls):
    cls.former, cls.name = [*cls.former, cls.name], fresh("Renamed")


@at(Class, _is_event)
def rename_event_unsaid(random, model, cls):
    cls.name = fresh("Renamed")


@at(Class, _is_event)
def upcast(random, model, cls):
    kind = random.choice(["scale", "drop", "split", "replace"])
    model.events.append(other := Class([Field(Type("int"), id="n")]))
    cls.upcast = kind, other.id


@at(Class)
def add_field(random, model, cls):
    cls.fields.insert(
        random.randint(1, len(cls.fields)), random.choice([_defaulted(), draw_field(random, 1)])
    )


@at(Class)
def add_varying_default(random, model, cls):
    cls.fields.append(Field(Type("UUID"), VARYING))


@at(Class, _has_others)
def remove_field(random, model, cls):
    _remove_field(random, model, cls)


@at(Class, _has_others)
def replace_field(random, model, cls):
    gone, event = _remove_field(random, model, cls)
    event.dropped += [gone.name, *gone.former]
    cls.fields.append(_defaulted())


@at(Field)
def rename_field(random, model, field):
    field.former, field.name = (
        random.sample([*field.former, field.name], len(field.former) + 1),
        fresh("renamed"),
    )


@at(Field, lambda it: it.default is not REQUIRED)
def rename_field_unsaid(random, model, field):
    field.name = fresh("renamed")


@at(Field, lambda it: it.type.kind in VALUES and it.default not in (REQUIRED, VARYING))
def change_default(random, model, field):
    field.default = VALUES[field.type.kind][-1]


@at(Type, lambda it: len(it.classes) > 1)
def rename_tag(random, model, type):
    name = fresh("kind")
    for cls in type.classes:
        cls.tag = [*cls.tag, name]


@at(Type, lambda it: len(it.classes) > 1)
def change_union(random, model, type):
    added = draw_class(random, 2, tag=type.classes[0].tag)
    type.classes = random.choice([[*type.classes, added], [*type.classes[1:], added]])


@at(Type, lambda it: it.kind == "enum")
def add_enum_value(random, model, type):
    name = fresh("SHADE")
    type.members[name] = (
        name if "g" in type.members.values() or "b" in type.members.values() else int(name[5:]) + 9
    )


@at(Type, lambda it: len(it.members) > 2)
def remove_enum_value(random, model, type):
    del type.members[next(iter(type.members))]


@at(Type, lambda it: it.kind == "enum")
def renumber_enum(random, model, type):
    first, *others = type.members.values()
    type.members = dict(zip(type.members, [*others, first], strict=True))


@at(Type)
def change_nullability(random, model, type):
    _reset_default(model, type)
    type.nullable = not type.nullable


_RETYPED = {
    "int": ["Decimal", "str"],
    "str": ["int"],
    "bytes": ["str"],
    "Seconds": ["Milliseconds"],
    "date": ["str"],
}


@at(Type, lambda it: it.kind in _RETYPED)
def change_scalar(random, model, type):
    _reset_default(model, type)
    type.kind = random.choice(_RETYPED[type.kind])


@at(Type, lambda it: it.kind == "list")
def change_container(random, model, type):
    hashable = type.inner.kind in ("int", "str", "bool") and not type.inner.nullable
    type.kind = "set" if hashable else "tuple"


@at(Type, lambda it: it.kind == "dict")
def change_key(random, model, type):
    type.key = "str" if type.key == "int" else "int"
