"""A stored event's JSON, taken apart along the class that reads it."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from wowquery.model.forms import Composite, Declared, Fixed, Form, Keyed, Many
from wowquery.model.unions import discriminator
from wowquery.model.unset import UNSET_FIELDS
from wowquery.model.upcasting import Stored

Path: TypeAlias = tuple[str, ...]
"""Names of fields. The elements of a list or a dict add none."""
FieldNames: TypeAlias = Mapping[tuple[Composite, str], str]
"""For a class's field, the name that the log has for it, where that is another."""


class StoredObject(NamedTuple):
    path: Path
    form: Composite
    stored: Stored


def objects_in(stored: Stored, declared: Declared, path: Path = ()) -> Iterator[StoredObject]:
    """Each object that a class reads, inner ones first. What does not fit its type is passed over."""
    value = stored.value
    match form := _form_of(value, declared):
        case Many(element=inner):
            parts = [(step, inner, path) for step in range(len(value))]
        case Fixed(elements):
            parts = [(step, inner, path) for step, inner in enumerate(elements[: len(value)])]
        case Keyed(value=inner):
            parts = [(step, inner, path) for step in value]
        case Composite():
            read = form.by_stored_name
            parts = [(name, read[name].declared, (*path, name)) for name in value if name in read]
        case _:
            return
    for step, inner, inner_path in parts:
        if not isinstance(value[step], str | int | Decimal | None):
            yield from objects_in(stored.at(step), inner, inner_path)
    if isinstance(form, Composite):
        yield StoredObject(path, form, stored)


def rename_fields(body: Stored, declared: Declared, names: FieldNames) -> None:
    """Give the fields their names in the log, in place: in the body, and in what is kept beside it."""
    for _, form, stored in list(objects_in(body, declared)):
        for tree in filter(None, stored):
            renamed = {names.get((form, name), name): part for name, part in tree.items()}
            tree.clear()
            tree.update(renamed)
        if stored.unset and (unset := stored.unset.get(UNSET_FIELDS)):
            unset[:] = [names.get((form, name), name) for name in unset]


def _form_of(value: Any, declared: Declared) -> Form | None:
    kinds = (Many, Fixed) if type(value) is list else (Keyed, Composite) if type(value) is dict else ()
    forms = [form for form in declared.options if isinstance(form, kinds)]
    if len(classes := [form for form in forms if isinstance(form, Composite)]) > 1:
        names, by_tag = discriminator(classes)
        tag = next((value[name] for name in names if name in value), None)
        return by_tag.get(tag) if isinstance(tag, str | int) else None
    return next(iter(forms), None)
