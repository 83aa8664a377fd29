"""One line of an import: the commit that it stands for, and what makes it that commit."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal, DecimalException
from hashlib import blake2b
from typing import Annotated, Any, Final

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from wowquery.errors import InvalidCommit
from wowquery.feed.drafts import key_of
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Commit, StoredCommit
from wowquery.model.exact import EXACT
from wowquery.model.forms import Member, composites
from wowquery.model.keys import epoch_millis
from wowquery.model.times import commit_time

TIMED: Final = 1
_OWNED, _SPACED, _GENERATED = 2, 4, 8
"""The bits of a line's *form*: it gives a time, an owner, a space; it leaves out a generated member."""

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


class Line(Struct, gc=False):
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
        return TIMED * (self.time is not None) | _OWNED * owned | _SPACED * spaced


class LineReader:
    """What it cannot read is an `InvalidCommit`."""

    def __init__(self, model: AggregateType[Any], fixed_tenant: str | None) -> None:
        self.model = model
        self.fixed_tenant = fixed_tenant
        self._codec = model.event_codec
        classes = composites(*(each.declared for each in model.events.classes))
        self._generated = {it.name for each in classes for it in each.members if _is_generated(it)}

    def line(self, text: str) -> Line:
        try:
            # Files that were joined keep their byte order marks.
            given = _decode_members(text.removeprefix("\ufeff"))
        except msgspec.DecodeError as error:
            raise InvalidCommit(f"{error}; {_EXAMPLE}") from None
        except UnicodeError:
            raise InvalidCommit("it is not UTF-8: save the file in that encoding") from None
        except RecursionError:
            raise InvalidCommit(_TOO_MUCH) from None
        key = key_of(self.model, self.fixed_tenant, given.id, given.tenant)
        return Line(key, None if given.time is None else commit_time(given.time), given)

    def events(self, line: Line) -> list[object]:
        return [self._event(each) for each in line.given.events]

    def form(self, line: Line, events: Sequence[object]) -> int:
        if not self._generated:
            return line.plain_form
        given = self._count_generated([_body(each) for each in line.given.events])
        held = self._count_generated([each["body"] for each in _decode_body(self._codec.encode(events).json)])
        return line.plain_form | _GENERATED * (held > given)

    def digest(self, line: Line) -> bytes:
        """Equal to the `stored_digest` of the commit that it makes, however the line is spelt."""
        events, given = self.events(line), line.given
        members = (
            line.time and epoch_millis(line.time),
            *map(_text, (given.owner, given.space, given.operator)),
        )
        return self._digest(line.key, self._codec.encode(events).json, members, self.form(line, events))

    def stored_digest(self, commit: StoredCommit, form: int) -> bytes:
        members = (
            commit.time if form & TIMED else None,
            commit.owner if form & _OWNED else None,
            commit.space if form & _SPACED else None,
            commit.operator,
        )
        return self._digest(commit.key, self._codec.decode(commit.events).json, members, form)

    def content(self, line: Line) -> bytes:
        """What a `line_hash` is made of. Logs hold such hashes, so it must never change."""
        given, prefix = line.given, f"{self.model.name}."
        bodies = [(each.name.removeprefix(prefix), _body(each)) for each in given.events]
        names = [_text(it) for it in (given.owner, given.space, given.request_id, given.operator)]
        return _canonical((line.key, bodies, line.time and epoch_millis(line.time), names))

    def _digest(self, key: AggregateKey, json: bytes, members: tuple[object, ...], form: int) -> bytes:
        events = _decode_body(json)
        if form & _GENERATED:
            for holder in _objects([each["body"] for each in events]):
                for name in holder.keys() & self._generated:
                    del holder[name]
        return blake2b(_canonical((key, events, members)), digest_size=16).digest()

    def _count_generated(self, bodies: list[Any]) -> int:
        return sum(len(holder.keys() & self._generated) for holder in _objects(bodies))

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


def _is_generated(member: Member) -> bool:
    """Whether a line that leaves it out may get another value each time, as from `uuid4` or a clock."""
    if member.derived or member.default is None:
        return member.derived
    try:
        first, second = member.default({}), member.default({})
    except Exception:
        # It needs a context that an import lacks, so lines that can be read all give it.
        return False
    return first is not second and first not in ([], {}, set())


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _objects(each)


def _text(value: str | int | UnsetType | None) -> str | None:
    return None if value is None or value is UNSET else str(value)
