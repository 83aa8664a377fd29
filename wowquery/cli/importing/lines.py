"""One line of an import: the commit that it stands for, and what makes it that commit.

The members of a model's events that a line may leave to their defaults.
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
_OWNED, _SPACED, _PLAIN_BITS = 2, 4, 3
"""The bits of a line's *form*: it gives a time, an owner, a space; it lacks each generated member."""

_EXAMPLE = 'a line is one JSON object in UTF-8, such as {"id": "1", "events": [{"name": "Paid", "body": {}}]}'
_TOO_MUCH = "it is nested too deeply, or holds a number that is out of range"
_INTEGER_DIGITS = 40


class _Event(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    body: Raw = Raw(b"{}")


class _Members(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    id: str | int
    events: Annotated[list[_Event], Meta(min_length=1)]
    tenant: str | int | UnsetType = UNSET
    owner: str | int | UnsetType = UNSET
    space: str | int | UnsetType = UNSET
    time: str | int | float | None = None
    request_id: str | int | None = None
    operator: str | int | None = None


def _number(text: str) -> Decimal | int:
    """One spelling for each value, with no rounding."""
    number = Decimal(text).normalize(EXACT)
    whole = number.adjusted() < _INTEGER_DIGITS and number == number.to_integral_value()
    return int(number) if whole else number


_decode_members = msgspec.json.Decoder(_Members).decode
_decode_body = msgspec.json.Decoder(float_hook=_number).decode
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class ImportLine(Struct, gc=False):
    """Its events' bodies are not read yet."""

    key: AggregateKey
    time: datetime | None
    given: _Members

    def commit(self, events: Sequence[object], default_request_id: str) -> Commit:
        given = self.given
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
    def plain_form(self) -> int:
        """As far as it does not depend on the events."""
        owned, spaced = self.given.owner is not UNSET, self.given.space is not UNSET
        return HAS_TIME * (self.time is not None) | _OWNED * owned | _SPACED * spaced


class LineParser:
    """What it cannot read is an `InvalidCommit`."""

    def __init__(self, model: AggregateType[Any], fixed_tenant: str | None) -> None:
        self.model = model
        self.fixed_tenant = fixed_tenant
        self._codec = model.event_codec
        self._names = {each.cls: each.name for each in model.events.classes}
        self.defaults = EventDefaults(model.events.classes)

    def line(self, text: str) -> ImportLine:
        try:
            # Files that were joined keep their byte order marks.
            given = _decode_members(text.removeprefix("\ufeff"))
        except msgspec.DecodeError as error:
            raise InvalidCommit(f"{error}; {_EXAMPLE}") from None
        except UnicodeError:
            raise InvalidCommit("it is not UTF-8: save the file in that encoding") from None
        except RecursionError:
            raise InvalidCommit(_TOO_MUCH) from None
        key = aggregate_key(self.model, self.fixed_tenant, given.id, given.tenant)
        return ImportLine(key, None if given.time is None else commit_time(given.time), given)

    def events(self, line: ImportLine) -> list[object]:
        return [self._event(each) for each in line.given.events]

    def form(self, line: ImportLine, events: Sequence[object]) -> int:
        if not self.defaults.generates:
            return line.plain_form
        pairs = zip(events, line.given.events, strict=True)
        left_out = (self.defaults.left_out(self._names[type(event)], _body(given)) for event, given in pairs)
        return line.plain_form | reduce(or_, left_out) << _PLAIN_BITS

    def agrees(self, line: ImportLine, commit: StoredCommit) -> bool:
        """Whether a commit has all that a line gives, whatever its defaults were."""
        if line.key != commit.key or (line.time and epoch_millis(line.time) != commit.time):
            return False
        mine = _decode_body(self._codec.encode(self.events(line)).json)
        given = [{"name": None, "body": _body(each)} for each in line.given.events]
        return _agrees(given, mine, _decode_body(self._codec.decode(commit.events).json))

    def digest(self, line: ImportLine) -> bytes:
        """Equal to the `stored_digest` of the commit that it makes, however the line is spelt."""
        events, given = self.events(line), line.given
        members = (
            line.time and epoch_millis(line.time),
            *map(_text, (given.owner, given.space, given.operator)),
        )
        return self._digest(line.key, self._codec.encode(events).json, members, self.form(line, events))

    def stored_digest(self, commit: StoredCommit, form: int) -> bytes:
        members = (
            commit.time if form & HAS_TIME else None,
            commit.owner if form & _OWNED else None,
            commit.space if form & _SPACED else None,
            commit.operator,
        )
        return self._digest(commit.key, self._codec.decode(commit.events).json, members, form)

    def content(self, line: ImportLine) -> bytes:
        """What a `line_hash` is made of. Logs hold such hashes, so it must never change."""
        given, prefix = line.given, f"{self.model.name}."
        bodies = [(each.name.removeprefix(prefix), _body(each)) for each in given.events]
        names = [_text(it) for it in (given.owner, given.space, given.request_id, given.operator)]
        return _canonical((line.key, bodies, line.time and epoch_millis(line.time), names))

    def _digest(self, key: AggregateKey, json: bytes, members: tuple[object, ...], form: int) -> bytes:
        events = _decode_body(json)
        for each in events if form >> _PLAIN_BITS else ():
            self.defaults.remove(each["name"], each["body"], form >> _PLAIN_BITS)
        return blake2b(_canonical((key, events, members)), digest_size=16).digest()

    def _event(self, event: _Event) -> object:
        try:
            return self._codec.from_json(event.name, bytes(event.body))
        except InvalidCommit:
            # Data frames write the integer 2 as 2.0, which fits an `int` once it is spelt plainly.
            return self._codec.from_json(event.name, _canonical(_body(event)))


def _body(event: _Event) -> Any:
    try:
        return _decode_body(event.body)
    except (msgspec.DecodeError, RecursionError, DecimalException):
        raise InvalidCommit(_TOO_MUCH) from None


def _agrees(given: Any, mine: Any, theirs: Any) -> bool:
    """Whether two bodies are equal in all that the line's body `given` has."""
    if all(isinstance(each, dict) for each in (given, mine, theirs)):
        return all(_agrees(given[name], mine.get(name), theirs.get(name)) for name in given)
    if all(isinstance(each, list) and len(each) == len(given) for each in (given, mine, theirs)):
        return all(map(_agrees, given, mine, theirs))
    return bool(mine == theirs)


def _text(value: str | int | UnsetType | None) -> str | None:
    return None if value is None or value is UNSET else str(value)


class EventDefaults:
    """A *generated* member may get another value each time, as from `uuid4` or a clock. Each has a bit."""

    def __init__(self, classes: Sequence[EventClass]) -> None:
        self._events = {each.name: each.declared for each in classes}
        members = [(cls.label, it) for cls in classes_in(*self._events.values()) for it in cls.members]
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

    def _places(self, declared: DeclaredType, value: Any) -> Iterator[tuple[dict[str, Any], str, int]]:
        """Each object in a value with each generated member of its class."""
        for form in declared.options if isinstance(value, dict | list) else ():
            if not isinstance(form, ClassType):
                for each in value.values() if isinstance(value, dict) else value:
                    yield from (place for inner in inner_types(form) for place in self._places(inner, each))
            elif isinstance(value, dict):
                for member in form.members:
                    if bit := self._bits.get((form.label, member.name)):
                        yield value, member.name, bit
                    yield from self._places(member.declared, value.get(member.name))


def _is_generated(member: ClassMember) -> bool:
    first, second = _default(member), _default(member)
    return member.derived or (first is not second and first not in ([], {}, set()))


def _default(member: ClassMember) -> Any:
    try:
        return None if member.derived or member.default is None else member.default({})
    except Exception:
        # It needs a context that an import lacks, so lines that can be read all give it.
        return None
