"""How the options of a union are told apart in JSON."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Raw

from wowquery.model.forms import Composite, Declared, Fixed, Form, Keyed, Many
from wowquery.model.leaves import ANYTHING, Leaf
from wowquery.model.refusal import Refusal
from wowquery.model.shapes import Key

Spelling: TypeAlias = Literal["null", "boolean", "integer", "fraction", "string", "array", "object"]

_BY_FIRST_BYTE: dict[int, Spelling] = {
    ord("n"): "null",
    ord("t"): "boolean",
    ord("f"): "boolean",
    ord('"'): "string",
    ord("["): "array",
    ord("{"): "object",
}
_NOT_STRINGS: dict[str | None, tuple[Spelling, ...]] = {
    "boolean": ("boolean",),
    "integer": ("integer",),
    "float": ("fraction",),
    "decimal": ("integer", "fraction"),
}


def spelling_of(raw: Raw) -> Spelling:
    found = _BY_FIRST_BYTE.get(memoryview(raw)[0])
    return found or ("integer" if bytes(raw).lstrip(b"-").isdigit() else "fraction")


def spellings(form: Form) -> tuple[Spelling, ...]:
    match form:
        case Leaf():
            return _NOT_STRINGS.get(form.type, ("string",))
        case Many() | Fixed():
            return ("array",)
        case Keyed() | Composite():
            return ("object",)


def discriminator(classes: Sequence[Composite]) -> tuple[list[str], dict[Key, Composite]]:
    """The field whose value says which of these classes an object is: its name, then its former ones."""
    for name in classes[0].stored:
        choices = [(_choices(each.stored.get(name)), each) for each in classes]
        by_tag = {tag: each for tags, each in choices for tag in tags}
        if all(tags for tags, _ in choices) and len(by_tag) == sum(len(tags) for tags, _ in choices):
            former = (
                it for each in classes if name in each.by_name for it in each.by_name[name].former_names
            )
            return list(dict.fromkeys([name, *former])), by_tag
    raise Refusal(
        f"{' and '.join(each.label for each in classes)} cannot be told apart once stored: give each a "
        f'field with a value of its own, such as kind: Literal["{classes[0].label.lower()}"], or a Struct tag'
    )


def check_union(declared: Declared) -> None:
    if len(declared.options) < 2:
        return
    if ANYTHING in declared.options:
        raise Refusal("a union with Any cannot be told apart once stored: write Any alone, or leave it out")
    classes = [option for option in declared.options if isinstance(option, Composite)]
    if len(classes) > 1:
        discriminator(classes)
    taken: dict[Spelling, Form] = {}
    for option in declared.options:
        for spelling in () if option in classes[1:] else spellings(option):
            if (other := taken.setdefault(spelling, option)) is not option:
                raise Refusal(
                    f"{other.label} and {option.label} cannot be told apart once stored: keep one of them, "
                    "or give each a field of its own"
                )


def _choices(declared: Declared | None) -> tuple[Key, ...]:
    match declared:
        case Declared(
            options=(Leaf(enum=tuple(choices), type="text" | "integer" | "boolean"),), nullable=False
        ):
            return choices
    return ()
