"""`memory_plane` for an application's tests, and `StoreContract` for a store plugin's."""

from typing import TYPE_CHECKING

from wowquery.testing.planes import memory_plane

__all__ = ["StoreContract", "memory_plane"]

if TYPE_CHECKING:
    from wowquery.testing.kit.contract import StoreContract
else:

    def __getattr__(name: str) -> object:
        if name != "StoreContract":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from wowquery.testing.kit.contract import StoreContract

        return StoreContract
