"""Lets a web framework turn rows and pages into JSON, though it does not know msgspec Structs."""

from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

from msgspec import Struct

from wowquery.model.classes import library_of


class Returnable(Struct, frozen=True):
    """FastAPI calls `dict()` on what it does not know, and asks pydantic about a return annotation."""

    _shown: ClassVar[tuple[str, ...]] = ()

    def keys(self) -> tuple[str, ...]:
        return self._shown or self.__struct_fields__

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return _plain(getattr(self, name))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        return {"type": "any", "serialization": {"type": "function-plain", "function": _plain}}


def _plain(value: Any) -> Any:
    if isinstance(value, Returnable):
        return dict(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if (names := _field_names(value.__class__)) is not None:
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    # FastAPI would round a decimal to a float, and knows no zones.
    return str(value) if isinstance(value, Decimal | ZoneInfo) else value


@cache
def _field_names(cls: Any) -> list[str] | None:
    """`None` for a pydantic model too, which the framework serializes as its author meant."""
    library = None if hasattr(cls, "model_dump") else library_of(cls)
    return None if library is None else [field.name for field in library.fields()]
