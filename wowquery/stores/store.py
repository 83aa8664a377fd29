"""The class that a store plugin extends."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from wowquery.errors import SettingsError, StorageFailed
from wowquery.settings import Properties, StoreProperties
from wowquery.stores.roles import Logs, Tables, Views
from wowquery.stores.values import PoolSize

logger = logging.getLogger("wowquery.migration")


@dataclass(frozen=True)
class StoreContext:
    """All that a store is built from."""

    name: str
    properties: StoreProperties
    ddl: Literal["auto", "validate", "none"] = "auto"
    options: Any = None
    """The plugin's own keys, as an instance of its `options_type`."""
    client: Any = None
    """The application's own engine or client, which the store never closes."""
    query_client: Any = None
    on_append: Callable[[float, bool], None] = lambda seconds, waited: None
    """Told, on the loop, how long each write transaction spent in the store, not counting the wait for
    the model's lock, and whether it had to wait for a connection."""
    write_timeout: float = 30.0
    """Seconds within which a call ends, unless it is a query or changes tables."""

    def refusal(self, key: str, message: str) -> SettingsError:
        """For a value of one of the store's keys that cannot be used."""
        return SettingsError.at(f"wow.stores.{self.name}.{key}", "invalid-value", message)

    def require_migration(self, found: int) -> None:
        """Call it before migrating from an older stored format: it logs that, or refuses as `ddl` says."""
        if self.ddl != "auto":
            raise StorageFailed(
                f'wow.stores.{self.name} holds stored format {found}, and ddl is "{self.ddl}": stop the '
                "processes of the earlier wowquery, and run `wowquery migrate` as the tables' owner"
            )
        logger.warning(
            "migrating wow.stores.%s from stored format %d", self.name, found, extra={"store": self.name}
        )


class Store(ABC):
    """Found by its URL scheme, in the entry point group `wowquery.stores`. Building one does no I/O."""

    options_type: ClassVar[type[Properties]] = Properties
    in_memory: ClassVar[bool] = False

    def __init__(self, context: StoreContext) -> None:
        self.context = context

    @abstractmethod
    async def open(self) -> None:
        """Connect, and refuse a stored format that is newer than this code's.

        An older one is migrated before the first log or view is opened, or refused unless `ddl` is `auto`.
        """

    @abstractmethod
    async def close(self) -> None:
        """Returns within seconds, whatever the server does. Also called after an `open` that failed."""

    @property
    def pool(self) -> PoolSize | None:
        return None

    @property
    def logs(self) -> Logs:
        raise self._cannot("hold a log")

    @property
    def views(self) -> Views:
        raise self._cannot("hold snapshots or events")

    @property
    def tables(self) -> Tables:
        raise self._cannot("serve datasets")

    def _cannot(self, role: str) -> SettingsError:
        return SettingsError(f"wow.stores.{self.context.name} cannot {role}: name another store for that")
