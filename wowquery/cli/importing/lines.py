"""One line of an import: the commit that it stands for, and what makes it that line."""

from datetime import datetime
from decimal import Decimal, DecimalException
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from wowquery.errors import InvalidCommit
from wowquery.feed.drafts import key_of
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Commit
from wowquery.model.exact import EXACT
from wowquery.model.keys import epoch_millis
from wowquery.model.times import commit_time

_FORM = 'a line is one JSON object in UTF-8, such as {"id": "1", "events": [{"name": "Paid", "body": {}}]}'
_INTEGER_DIGITS = 40


class _Event(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    body: Raw = Raw(b"{}")


class _Line(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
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


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_body = msgspec.json.Decoder(float_hook=_number).decode
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class Parsed(Struct, gc=False):
    key: AggregateKey
    content: bytes
    """The same however the line is spelt. Stored request ids depend on it, so it must never change."""
    line: _Line
    events: list[object]
    time: datetime | None

    def commit(self, default_request_id: str) -> Commit:
        line = self.line
        return Commit(
            self.key[1],
            self.events,
            tenant=self.key[0],
            owner=line.owner,
            space=line.space,
            time=self.time,
            request_id=default_request_id if line.request_id is None else line.request_id,
            operator=line.operator,
        )


class LineReader:
    def __init__(self, model: AggregateType[Any], fixed_tenant: str | None) -> None:
        self._model = model
        self._fixed_tenant = fixed_tenant
        self._prefix = f"{model.name}."

    def parse(self, text: str) -> Parsed:
        try:
            # Files that were joined keep their byte order marks.
            line = _decode_line(text.removeprefix("\ufeff"))
            bodies = [(it.name.removeprefix(self._prefix), _decode_body(it.body)) for it in line.events]
        except msgspec.DecodeError as error:
            raise InvalidCommit(f"{error}; {_FORM}") from None
        except UnicodeError:
            raise InvalidCommit("it is not UTF-8: save the file in that encoding") from None
        except (RecursionError, DecimalException):
            raise InvalidCommit("it is nested too deeply, or holds a number that is out of range") from None
        key = key_of(self._model, self._fixed_tenant, line.id, line.tenant)
        time = None if line.time is None else commit_time(line.time)
        names = [_text(it) for it in (line.owner, line.space, line.request_id, line.operator)]
        content = _canonical((key, bodies, time and epoch_millis(time), names))
        return Parsed(key, content, line, [self._event(it) for it in line.events], time)

    def _event(self, event: _Event) -> object:
        from_json = self._model.event_codec.from_json
        try:
            return from_json(event.name, bytes(event.body))
        except InvalidCommit:
            # Data frames write the integer 2 as 2.0, which fits an `int` once it is spelt plainly.
            return from_json(event.name, _canonical(_decode_body(event.body)))


def _text(value: str | int | UnsetType | None) -> str | None:
    return None if value is None or value is UNSET else str(value)
