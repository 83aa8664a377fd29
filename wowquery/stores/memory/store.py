"""`memory://` is private to its plane. `memory://name` is shared by name until the process ends."""

import asyncio

from wowquery.errors import SettingsError
from wowquery.stores.memory.database import Database
from wowquery.stores.memory.log import MemoryLogs
from wowquery.stores.memory.views import MemoryViews
from wowquery.stores.roles import Logs, Views
from wowquery.stores.store import Store, StoreContext

_SHARED: dict[tuple[str, str], Database] = {}


class MemoryStore(Store):
    in_memory = True

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        name = context.properties.url.reveal().partition("://")[2]
        private = Database()
        self._database = _SHARED.setdefault((name, context.properties.prefix), private) if name else private
        self._open = False

    async def open(self) -> None:
        database, loop = self._database, asyncio.get_running_loop()
        if database.loop is not loop:
            if database.users:
                raise SettingsError(
                    f"wow.stores.{self.context.name} is in memory and is open on another event loop: "
                    "close that plane first, or use SQLite"
                )
            database.loop = loop
        database.users += 1
        self._open = True

    async def close(self) -> None:
        self._database.users -= self._open
        self._open = False

    @property
    def logs(self) -> Logs:
        return MemoryLogs(self._database, self.context)

    @property
    def views(self) -> Views:
        return MemoryViews(self._database)
