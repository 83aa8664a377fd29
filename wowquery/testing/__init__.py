"""`memory_plane` for an application's tests, and the contracts for a store plugin's."""

from typing import TYPE_CHECKING

from wowquery.testing.planes import memory_plane

__all__ = ["DatasetContract", "StoreContract", "memory_plane"]

if TYPE_CHECKING:
    from wowquery.testing.kit.contracts import DatasetContract, StoreContract
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from wowquery.testing.kit.contracts import DatasetContract, StoreContract

        return StoreContract if name == "StoreContract" else DatasetContract
