"""The keys under `wow.stores.<name>`. Those that are unset leave the global key in force."""

from collections.abc import Iterator
from dataclasses import field
from datetime import timedelta
from typing import Annotated, Literal

from wowquery.settings.given import Given
from wowquery.settings.properties import Doc, Matches, Positive, Properties
from wowquery.settings.query import Unpinned
from wowquery.settings.secrets import Secret, Url

Ddl = Literal["auto", "validate", "none"]


class StoreAdaptiveProperties(Properties):
    floor: Annotated[int | None, Positive, Doc("Overrides `wow.query.adaptive.floor`.")] = None
    ceiling: Annotated[int | None, Positive, Doc("Overrides `wow.query.adaptive.ceiling`.")] = None

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.floor and self.ceiling and self.floor > self.ceiling:
            yield "floor", f"{self.floor} is above the ceiling of {self.ceiling}"


class StoreEventsProperties(Properties):
    unpinned: Annotated[Unpinned | None, Doc("Overrides `wow.query.events.unpinned`.")] = None


class StoreQueryProperties(Properties):
    max_concurrent: Annotated[int | None, Doc("Overrides `wow.query.max-concurrent`.")] = None
    max_wait: Annotated[timedelta | None, Doc("Overrides `wow.query.max-wait`.")] = None
    max_queued: Annotated[int | None, Doc("Overrides `wow.query.max-queued`.")] = None
    adaptive: StoreAdaptiveProperties = StoreAdaptiveProperties()
    events: StoreEventsProperties = StoreEventsProperties()


class StoreProperties(Properties):
    url: Annotated[Url, Doc("Where the store is. The scheme picks the plugin.")]
    password: Annotated[Secret | None, Doc("The password, kept apart from the URL.")] = None
    pool_size: Annotated[int, Positive, Doc("The most connections per process. They open on demand.")] = 16
    query_url: Annotated[Url | None, Doc("Gives queries a pool of their own, perhaps on a replica.")] = None
    ddl: Annotated[Ddl | None, Doc("Overrides `wow.ddl`.")] = None
    write_timeout: Annotated[timedelta | None, Positive, Doc("Overrides `wow.write-timeout`.")] = None
    prefix: Annotated[
        str,
        Matches("([a-z][a-z0-9_]*)?", "a small letter, then small letters, digits and underscores"),
        Doc("The start of every table, collection and index name."),
    ] = "wow_"
    query: StoreQueryProperties = StoreQueryProperties()
    name: str = field(default="main", repr=False, compare=False)
    options: tuple[Given, ...] = field(default=(), repr=False)
    """All other keys, which belong to the plugin. `bind_options` checks them."""

    @property
    def scheme(self) -> str:
        return self.url.reveal().partition(":")[0].lower()
