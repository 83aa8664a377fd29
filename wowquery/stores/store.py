"""`Store`, the class that a store plugin extends, and the context that it is built from."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from wowquery.errors import SettingsError, StorageFailed
from wowquery.settings import Properties, StoreProperties
from wowquery.stores.roles import Logs, Tables, Views
from wowquery.stores.values import PoolSize

logger = logging.getLogger("wowquery.migration")


@dataclass(frozen=True)
class StoreContext:
    """All that a store is built from: its name under `wow.stores`, its settings and any client of the
    application's.
    """

    name: str
    properties: StoreProperties
    ddl: Literal["auto", "validate", "none"] = "auto"
    options: Any = None
    """The plugin's own keys, as an instance of its `options_type`."""
    client: Any = None
    """The application's own engine or client, which the store never closes."""
    query_client: Any = None
    """The same, for queries alone."""
    write_timeout: float = 30.0
    """Seconds within which a call ends, unless it is a query or changes tables."""
    append_listeners: list[Callable[[float, bool], None]] = field(default_factory=list, compare=False)
    """The functions that `on_append` calls. The store's permits add one, to adapt their bound."""

    def on_append(self, seconds: float, waited: bool) -> None:
        """Call it on the event loop after each write, with the `seconds` spent in the store, not counting the
        wait for the model's lock, and whether it `waited` for a connection.
        """
        for listener in self.append_listeners:
            listener(seconds, waited)

    def refusal(self, key: str, message: str) -> SettingsError:
        """The error to raise for a value of one of the store's settings that cannot be used."""
        return SettingsError.at(f"wow.stores.{self.name}.{key}", "invalid-value", message)

    def require_migration(self, found: int) -> None:
        """Call it before migrating from an older stored format. It logs that, or raises unless `ddl` is
        `auto`.
        """
        if self.ddl != "auto":
            raise StorageFailed(
                f'wow.stores.{self.name} holds stored format {found}, and ddl is "{self.ddl}": stop the '
                "processes of the earlier wowquery, and run `wowquery migrate` as the tables' owner"
            )
        logger.warning(
            "migrating wow.stores.%s from stored format %d", self.name, found, extra={"store": self.name}
        )


class Store(ABC):
    """A database that wowquery can use. It offers one or more roles: `views`, `logs` and `tables`.

    It is found by its URL's scheme, in the entry point group `wowquery.stores`. Building one does no I/O.
    """

    options_type: ClassVar[type[Properties]] = Properties
    """The class that the plugin's own settings are bound to, as `context.options`."""
    in_memory: ClassVar[bool] = False
    """Whether its data ends with the process."""

    def __init__(self, context: StoreContext) -> None:
        self.context = context

    @abstractmethod
    async def open(self) -> None:
        """Connect, and refuse a stored format that is newer than this code's.

        An older one is migrated before the first log or view is opened, or refused unless `ddl` is `auto`.
        """

    @abstractmethod
    async def close(self) -> None:
        """Release what `open` took, within seconds, whatever the server does. It is also called if `open`
        failed.
        """

    @property
    def pool(self) -> PoolSize | None:
        """The size of its connection pool, if it has one. Admission sizes the query permits by it."""
        return None

    @property
    def logs(self) -> Logs:
        """Its `Logs` role. Without one it holds only copies of another store's models."""
        raise self._cannot("hold a log")

    @property
    def views(self) -> Views:
        """Its `Views` role. Without one it answers no query about aggregates."""
        raise self._cannot("hold snapshots or events")

    @property
    def tables(self) -> Tables:
        """Its `Tables` role. Without one it serves no datasets."""
        raise self._cannot("serve datasets")

    def _cannot(self, role: str) -> SettingsError:
        return SettingsError(f"wow.stores.{self.context.name} cannot {role}: name another store for that")
