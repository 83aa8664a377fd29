"""The members of a model's events that a line may leave to their defaults."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from wowquery.model.event_classes import EventClass
from wowquery.model.forms import Composite, Declared, Member, composites, held_by


class Defaults:
    """A *generated* member may get another value each time, as from `uuid4` or a clock. Each has a bit."""

    def __init__(self, classes: Sequence[EventClass]) -> None:
        self._events = {each.name: each.declared for each in classes}
        members = [(cls.label, it) for cls in composites(*self._events.values()) for it in cls.members]
        generated = sorted({(label, it.name) for label, it in members if _is_generated(it)})
        self._bits = {member: 1 << number for number, member in enumerate(generated)}
        self.generates = bool(generated)
        described = sorted(
            (label, it.name, "" if (label, it.name) in self._bits else repr(_default(it)))
            for label, it in members
        )
        self.version = blake2b(repr(described).encode(), digest_size=3).hexdigest()
        """Changes with the members and their defaults, and so with the commit that a line stands for."""

    def left_out(self, name: str, body: Any) -> int:
        """The bits of the generated members that a line's body lacks."""
        places = self._places(self._events[name], body)
        return sum({bit for holder, member, bit in places if member not in holder})

    def remove(self, name: str, body: Any, bits: int) -> None:
        for holder, member, bit in list(self._places(self._events[name], body)):
            if bit & bits:
                holder.pop(member, None)

    def _places(self, declared: Declared, value: Any) -> Iterator[tuple[dict[str, Any], str, int]]:
        """Each object in a value with each generated member of its class."""
        for form in declared.options if isinstance(value, dict | list) else ():
            if not isinstance(form, Composite):
                for each in value.values() if isinstance(value, dict) else value:
                    yield from (place for inner in held_by(form) for place in self._places(inner, each))
            elif isinstance(value, dict):
                for member in form.members:
                    if bit := self._bits.get((form.label, member.name)):
                        yield value, member.name, bit
                    yield from self._places(member.declared, value.get(member.name))


def _is_generated(member: Member) -> bool:
    first, second = _default(member), _default(member)
    return member.derived or (first is not second and first not in ([], {}, set()))


def _default(member: Member) -> Any:
    try:
        return None if member.derived or member.default is None else member.default({})
    except Exception:
        # It needs a context that an import lacks, so lines that can be read all give it.
        return None
