"""From stored records to a reader's answer: masked JSON, or typed rows."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Final, Generic, TypeAlias, TypeVar

import msgspec

from wowquery.errors import DecodeFailed
from wowquery.model.exact import encode_json
from wowquery.model.masks import Masking
from wowquery.model.reading import Origin, Reading
from wowquery.model.refusal import unreadable
from wowquery.model.schema import Schema
from wowquery.model.stand_ins import StandInReading
from wowquery.model.zones import Zones, holds_instants, with_zones

R = TypeVar("R")
DecodePage: TypeAlias = Callable[[bytes], list[Any]]

_LARGE_PAGE = 16 * 1024
"""Bytes of JSON that make about as many objects as set off a collection."""

ZONES: Final = "(zones)"
"""The first member of a record whose datetimes have named zones. No reader gets it."""
_ZONED = b'{"%b":{' % ZONES.encode()


class _Zoned(msgspec.Struct, gc=False):
    zones: msgspec.Raw = msgspec.field(name=ZONES)


_decode_zoned = msgspec.json.Decoder(_Zoned).decode


def zoned_record(record: dict[str, Any], member: str, zones: Zones) -> bytes:
    """A record's JSON, with the zones of one of its members."""
    return encode_json({ZONES: {member: zones}, **record})


class RecordType(ABC, Generic[R]):
    """One kind of record. `revealed` unmasks `display` values; `bodies=False` leaves out events' bodies."""

    origins: tuple[Origin, ...] = ("current", "lenient")
    """The readings to try, in turn."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._may_be_zoned = schema.kind != "dataset" and holds_instants(schema.root)
        maskings = [Masking(revealed) for revealed in (False, True)]
        self._maskings = [masking if masking.touches(schema.root) else None for masking in maskings]
        self._masks = [masking and masking.mask(schema.root) for masking in self._maskings]
        self._decoders: dict[tuple[object, ...], DecodePage] = {}

    def rows(self, records: Sequence[bytes], revealed: bool, bodies: bool = True) -> list[R]:
        return self._rows(records, revealed, Reading)

    def json(self, record: bytes, revealed: bool, bodies: bool = True) -> bytes:
        if mask := self._masks[revealed]:
            return encode_json(mask(record))
        if record.startswith(_ZONED):
            return b"{" + record[len(_ZONED) + len(_decode_zoned(record).zones) :]
        return record

    def with_stand_ins(self, record: bytes, revealed: bool) -> R:
        """For a handler, which must not take a mask for the value."""
        return self._rows([record], revealed, StandInReading)[0]

    def unmasked(self, record: bytes) -> R:
        """For commands and for folding, never for a reader."""
        return self._rows([record], None, Reading)[0]

    @abstractmethod
    def page_decoder(self, reading: Reading) -> DecodePage:
        """Compile what makes rows of a JSON array of records."""

    def _rows(self, records: Sequence[bytes], revealed: bool | None, reading: type[Reading]) -> list[R]:
        """`revealed` is `None` for no masking at all."""
        masking, mask = (
            (None, None) if revealed is None else (self._maskings[revealed], self._masks[revealed])
        )
        page = encode_json([mask(record) for record in records]) if mask else b"[%b]" % b",".join(records)
        zones = self._may_be_zoned and {
            str(number): msgspec.json.decode(_decode_zoned(record).zones)
            for number, record in enumerate(records)
            if record.startswith(_ZONED)
        }
        return self._decode(with_zones(page, zones) if zones else page, reading, masking, bool(zones))

    def _decode(self, page: bytes, reading: type[Reading], masking: Masking | None, zoned: bool) -> list[R]:
        # Nothing in a page is garbage yet, and looking for some would take as long as decoding it.
        paused = len(page) > _LARGE_PAGE and gc.isenabled()
        if paused:
            gc.disable()
        try:
            for origin in self.origins:
                if (decode := self._decoders.get(key := (reading, origin, masking, zoned))) is None:
                    decode = self._decoders[key] = self.page_decoder(reading(origin, masking, zoned))
                try:
                    return decode(page)
                except Exception as error:
                    refusal = unreadable(error)
        finally:
            if paused:
                gc.enable()
        refusal.path = refusal.path.partition(".")[2]
        raise DecodeFailed(f"a record of {self.schema.model} does not fit its type: {refusal}")
