"""From stored records to a reader's answer: masked JSON, or typed rows."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from wowquery.errors import DecodeFailed
from wowquery.model.exact import encode_json
from wowquery.model.masks import Masking
from wowquery.model.reading import Origin, Reading
from wowquery.model.refusal import unreadable
from wowquery.model.schema import Schema

R = TypeVar("R")
DecodePage: TypeAlias = Callable[[bytes], list[Any]]

_LARGE_PAGE = 16 * 1024
"""Bytes of JSON that make about as many objects as set off a collection."""


class RecordType(ABC, Generic[R]):
    """One kind of record. `revealed` unmasks `display` values; `bodies=False` leaves out events' bodies."""

    origins: tuple[Origin, ...] = ("current", "lenient")
    """The readings to try, in turn."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        maskings = [Masking(revealed) for revealed in (False, True)]
        self._maskings = [masking if masking.touches(schema.root) else None for masking in maskings]
        self._masks = [masking and masking.mask(schema.root) for masking in self._maskings]
        self._decoders: dict[tuple[Origin, Masking | None], DecodePage] = {}

    def rows(self, records: Sequence[bytes], revealed: bool, bodies: bool = True) -> list[R]:
        if mask := self._masks[revealed]:
            return self._decode(encode_json([mask(record) for record in records]), self._maskings[revealed])
        return self._decode(b"[%b]" % b",".join(records), None)

    def json(self, record: bytes, revealed: bool, bodies: bool = True) -> bytes:
        mask = self._masks[revealed]
        return encode_json(mask(record)) if mask else record

    def unmasked(self, record: bytes) -> R:
        """For commands and for folding, never for a reader."""
        return self._decode(b"[%b]" % record, None)[0]

    @abstractmethod
    def page_decoder(self, reading: Reading) -> DecodePage:
        """Compile what makes rows of a JSON array of records."""

    def _decode(self, page: bytes, masking: Masking | None) -> list[R]:
        # Nothing in a page is garbage yet, and looking for some would take as long as decoding it.
        paused = len(page) > _LARGE_PAGE and gc.isenabled()
        if paused:
            gc.disable()
        try:
            for origin in self.origins:
                if (decode := self._decoders.get((origin, masking))) is None:
                    decode = self._decoders[origin, masking] = self.page_decoder(Reading(origin, masking))
                try:
                    return decode(page)
                except Exception as error:
                    refusal = unreadable(error)
        finally:
            if paused:
                gc.enable()
        refusal.path = refusal.path.partition(".")[2]
        raise DecodeFailed(f"a record of {self.schema.model} does not fit its type: {refusal}")
