"""Parses a line of an import into a commit, and digests lines and stored commits so that they compare.

A line may leave some of its commit to be filled in: the time, the owner, the space, and event members whose
default differs each time. A comparison must ignore those. The line's *form* is a set of bits that says which
they are.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal, DecimalException
from functools import reduce
from hashlib import blake2b
from operator import or_
from typing import Annotated, Any, Final

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from wowquery.errors import InvalidCommit
from wowquery.log.pending import aggregate_key
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import EXACT
from wowquery.model.codec.times import commit_time
from wowquery.model.commits import AggregateKey, Commit, StoredCommit
from wowquery.model.event_classes import EventClass
from wowquery.model.schema.declared_types import ClassMember, ClassType, DeclaredType, classes_in, inner_types
from wowquery.model.schema.keys import epoch_millis

HAS_TIME: Final = 1
_HAS_OWNER, _HAS_SPACE, _BASIC_BITS = 2, 4, 3
"""A form's lowest three bits say what the line gives. Each higher one is a generated member that it lacks."""

_EXAMPLE = 'a line is one JSON object in UTF-8, such as {"id": "1", "events": [{"name": "Paid", "body": {}}]}'
_TOO_DEEP_OR_LARGE = "it is nested too deeply, or holds a number that is out of range"
_INTEGER_DIGITS = 40


class _LineEvent(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    body: Raw = Raw(b"{}")


class _LineMembers(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    """The JSON members of a line."""

    id: str | int
    events: Annotated[list[_LineEvent], Meta(min_length=1)]
    tenant: str | int | UnsetType = UNSET
    owner: str | int | UnsetType = UNSET
    space: str | int | UnsetType = UNSET
    time: str | int | float | None = None
    request_id: str | int | None = None
    operator: str | int | None = None


def _canonical_number(text: str) -> Decimal | int:
    """Decode a JSON number so that equal values are encoded alike, with no rounding."""
    number = Decimal(text).normalize(EXACT)
    whole = number.adjusted() < _INTEGER_DIGITS and number == number.to_integral_value()
    return int(number) if whole else number


_decode_members = msgspec.json.Decoder(_LineMembers).decode
_decode_body = msgspec.json.Decoder(float_hook=_canonical_number).decode
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class ImportLine(Struct, gc=False):
    """A parsed line, with its aggregate's key and its time. Its events' bodies are still raw JSON."""

    key: AggregateKey
    time: datetime | None
    members: _LineMembers

    def commit(self, events: Sequence[object], default_request_id: str) -> Commit:
        """The commit to append for this line, given its decoded events."""
        given = self.members
        return Commit(
            self.key[1],
            events,
            tenant=given.tenant,
            owner=given.owner,
            space=given.space,
            time=self.time,
            request_id=default_request_id if given.request_id is None else given.request_id,
            operator=given.operator,
        )

    @property
    def basic_form(self) -> int:
        """The bits of its form that do not depend on the events."""
        has_owner, has_space = self.members.owner is not UNSET, self.members.space is not UNSET
        return HAS_TIME * (self.time is not None) | _HAS_OWNER * has_owner | _HAS_SPACE * has_space


class LineParser:
    """Parses and digests the lines of one aggregate type. What it cannot read raises `InvalidCommit`."""

    def __init__(self, model: AggregateType[Any], fixed_tenant: str | None) -> None:
        self.model = model
        self.fixed_tenant = fixed_tenant
        self._codec = model.event_codec
        self._names = {each.cls: each.name for each in model.events.classes}
        self.defaults = EventDefaults(model.events.classes)

    def parse(self, text: str) -> ImportLine:
        try:
            # Files that were joined keep their byte order marks.
            given = _decode_members(text.removeprefix("\ufeff"))
        except msgspec.DecodeError as error:
            raise InvalidCommit(f"{error}; {_EXAMPLE}") from None
        except UnicodeError:
            raise InvalidCommit("it is not UTF-8: save the file in that encoding") from None
        except RecursionError:
            raise InvalidCommit(_TOO_DEEP_OR_LARGE) from None
        key = aggregate_key(self.model, self.fixed_tenant, given.id, given.tenant)
        return ImportLine(key, None if given.time is None else commit_time(given.time), given)

    def events(self, line: ImportLine) -> list[object]:
        """Decode a line's events into the model's event classes."""
        return [self._event(each) for each in line.members.events]

    def form(self, line: ImportLine, events: Sequence[object]) -> int:
        """A line's whole form: its `basic_form`, and the generated members that its events leave out."""
        if not self.defaults.has_generated:
            return line.basic_form
        pairs = zip(events, line.members.events, strict=True)
        left_out = (self.defaults.left_out(self._names[type(event)], _body(given)) for event, given in pairs)
        return line.basic_form | reduce(or_, left_out) << _BASIC_BITS

    def matches(self, line: ImportLine, commit: StoredCommit) -> bool:
        """Whether a stored commit has every value that a line gives, whatever the defaults were then."""
        if line.key != commit.key or (line.time and epoch_millis(line.time) != commit.time):
            return False
        from_line = _decode_body(self._codec.encode(self.events(line)).json)
        given = [{"name": None, "body": _body(each)} for each in line.members.events]
        return _equal_where_given(given, from_line, _decode_body(self._codec.decode(commit.events).json))

    def digest(self, line: ImportLine) -> bytes:
        """Digest a line, however it is spelt. This equals the `stored_digest` of the commit that it makes."""
        events, given = self.events(line), line.members
        members = (
            line.time and epoch_millis(line.time),
            *map(_text, (given.owner, given.space, given.operator)),
        )
        return self._digest(line.key, self._codec.encode(events).json, members, self.form(line, events))

    def stored_digest(self, commit: StoredCommit, form: int) -> bytes:
        """Digest a stored commit, leaving out what a line of the given form would not have said."""
        members = (
            commit.time if form & HAS_TIME else None,
            commit.owner if form & _HAS_OWNER else None,
            commit.space if form & _HAS_SPACE else None,
            commit.operator,
        )
        return self._digest(commit.key, self._codec.decode(commit.events).json, members, form)

    def hash_content(self, line: ImportLine) -> bytes:
        """The bytes that go into a line's `line_hash`. Logs hold such hashes, so this must never change."""
        given, prefix = line.members, f"{self.model.name}."
        bodies = [(each.name.removeprefix(prefix), _body(each)) for each in given.events]
        names = [_text(it) for it in (given.owner, given.space, given.request_id, given.operator)]
        return _canonical((line.key, bodies, line.time and epoch_millis(line.time), names))

    def _digest(self, key: AggregateKey, json: bytes, members: tuple[object, ...], form: int) -> bytes:
        events = _decode_body(json)
        for each in events if form >> _BASIC_BITS else ():
            self.defaults.remove(each["name"], each["body"], form >> _BASIC_BITS)
        return blake2b(_canonical((key, events, members)), digest_size=16).digest()

    def _event(self, event: _LineEvent) -> object:
        try:
            return self._codec.from_json(event.name, bytes(event.body))
        except InvalidCommit:
            # Data frames write the integer 2 as 2.0, which fits an `int` once it is spelt plainly.
            return self._codec.from_json(event.name, _canonical(_body(event)))


def _body(event: _LineEvent) -> Any:
    try:
        return _decode_body(event.body)
    except (msgspec.DecodeError, RecursionError, DecimalException):
        raise InvalidCommit(_TOO_DEEP_OR_LARGE) from None


def _equal_where_given(given: Any, from_line: Any, stored: Any) -> bool:
    """Whether a line's events equal stored ones in every member that the line's JSON, `given`, has."""
    if all(isinstance(each, dict) for each in (given, from_line, stored)):
        return all(_equal_where_given(given[name], from_line.get(name), stored.get(name)) for name in given)
    if all(isinstance(each, list) and len(each) == len(given) for each in (given, from_line, stored)):
        return all(map(_equal_where_given, given, from_line, stored))
    return bool(from_line == stored)


def _text(value: str | int | UnsetType | None) -> str | None:
    return None if value is None or value is UNSET else str(value)


class EventDefaults:
    """Knows which members of a model's events are *generated*, and finds them in an event's JSON.

    A generated member's default may differ each time, as one from `uuid4` or a clock does. Each such member
    has a bit in a line's form.
    """

    def __init__(self, classes: Sequence[EventClass]) -> None:
        self._events = {each.name: each.declared for each in classes}
        members = [(cls.label, it) for cls in classes_in(*self._events.values()) for it in cls.members]
        generated = sorted({(label, it.name) for label, it in members if _is_generated(it)})
        self._bits = {member: 1 << number for number, member in enumerate(generated)}
        self.has_generated = bool(generated)
        described = sorted(
            (label, it.name, "" if (label, it.name) in self._bits else repr(_default(it)))
            for label, it in members
        )
        self.version = blake2b(repr(described).encode(), digest_size=3).hexdigest()
        """A digest of the members and their defaults. If it changes, a line may make another commit."""

    def left_out(self, name: str, body: Any) -> int:
        """The bits of the generated members that a line's body lacks."""
        places = self._generated_places(self._events[name], body)
        return sum({bit for holder, member, bit in places if member not in holder})

    def remove(self, name: str, body: Any, bits: int) -> None:
        """Remove from a body, in place, the generated members that have these bits."""
        for holder, member, bit in list(self._generated_places(self._events[name], body)):
            if bit & bits:
                holder.pop(member, None)

    def _generated_places(
        self, declared: DeclaredType, value: Any
    ) -> Iterator[tuple[dict[str, Any], str, int]]:
        """Find where generated members belong in a JSON value: the object, the member's name and its bit."""
        for form in declared.options if isinstance(value, dict | list) else ():
            if not isinstance(form, ClassType):
                for each in value.values() if isinstance(value, dict) else value:
                    yield from (
                        place for inner in inner_types(form) for place in self._generated_places(inner, each)
                    )
            elif isinstance(value, dict):
                for member in form.members:
                    if bit := self._bits.get((form.label, member.name)):
                        yield value, member.name, bit
                    yield from self._generated_places(member.declared, value.get(member.name))


def _is_generated(member: ClassMember) -> bool:
    first, second = _default(member), _default(member)
    return member.derived or (first is not second and first not in ([], {}, set()))


def _default(member: ClassMember) -> Any:
    try:
        return None if member.derived or member.default is None else member.default({})
    except Exception:
        # The default needs a context that an import lacks, so every line that can be read gives the member.
        return None
