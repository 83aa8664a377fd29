"""The settings under `wow.query`: budgets, admission, caching, streams and live queries."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from wowquery.settings.properties import ByteSize, Doc, Positive, Properties


class Budget(Properties):
    """The limits on one query. A query over a limit is refused, not cut short. 0 turns a limit off."""

    max_list_size: Annotated[int, Doc("The most rows in one list, and commits in one history.")] = 1000
    default_list_size: Annotated[
        int,
        Doc(
            "The rows in a list that names no limit, if its answer can be marked as cut: not those of the "
            "readers, a watch or a stream. 0: every match, up to `max-list-size`."
        ),
    ] = 100
    max_page_size: Annotated[int, Doc("The most rows in one page or cursor page.")] = 100
    max_page_window: Annotated[int, Doc("The highest page index times page size.")] = 10_000
    max_filter_nodes: Annotated[int, Doc("The most nodes in a filter, its expressions included.")] = 128
    max_filter_values: Annotated[
        int, Doc("The most values in one node, words in a search, or paths in a projection.")
    ] = 1000
    max_references: Annotated[
        int, Doc("The most references that a query follows or includes. It is never more than 16.")
    ] = 8
    max_included_rows: Annotated[
        int, Doc("The most targets that `include` adds to one answer, or to one chunk of a stream.")
    ] = 10_000
    count_limit: Annotated[int, Doc("Where counting stops, and the count is marked inexact.")] = 10_000
    allow_exact_count: Annotated[bool, Doc("Whether a query may ask to count past `count-limit`.")] = False
    allow_expensive_operators: Annotated[bool, Doc("Whether operators that must scan are allowed.")] = True
    unindexed_sort_expensive: Annotated[
        bool, Doc("Whether a sort that no declared index leads is expensive.")
    ] = False
    max_residual_groups: Annotated[int, Doc("The most groups that are computed outside the store.")] = 10_000
    timeout: Annotated[
        timedelta, Doc("The time in the store, where the work is then stopped. A wait for a permit is extra.")
    ] = timedelta(seconds=30)


class BudgetsProperties(Properties):
    """`wow.query.budgets`: one budget for queries over HTTP, and one for those from Python."""

    http: Budget = Budget()
    in_process: Budget = Budget(default_list_size=0, count_limit=0, allow_exact_count=True)


Unpinned = Literal["allow", "refuse"]


class AdaptiveProperties(Properties):
    """`wow.query.adaptive`: the range within which a store's bound on concurrent queries adapts."""

    floor: Annotated[int, Positive, Doc("The lowest that write pressure pushes a store's bound.")] = 1
    ceiling: Annotated[int | None, Positive, Doc("The highest that the bound rises. Unset: by pool.")] = None

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Refuse a floor above the ceiling."""
        if self.ceiling is not None and self.floor > self.ceiling:
            yield "floor", f"{self.floor} is above the ceiling of {self.ceiling}"


class EventCountsProperties(Properties):
    """`wow.query.count-cache.events`: the caching of counts and groupings of event records."""

    enabled: Annotated[bool, Doc("Whether counts and groupings of events are cached too.")] = False


class CountCacheProperties(Properties):
    """`wow.query.count-cache`: which counts and groupings are cached, how many, and for how long."""

    enabled: Annotated[bool, Doc("Whether counts and groupings are kept until their tenant is written.")] = (
        True
    )
    ttl: Annotated[timedelta, Positive, Doc("How long one is kept at most.")] = timedelta(seconds=30)
    max_entries: Annotated[int, Positive, Doc("How many are kept.")] = 10_000
    max_size: Annotated[
        ByteSize, Positive, Doc("The memory that they may take. One that needs over a quarter is not kept.")
    ] = ByteSize(64 * 1024 * 1024)
    paged_totals: Annotated[bool, Doc("Whether a page's total may come from the cache too.")] = False
    events: EventCountsProperties = EventCountsProperties()


class StreamProperties(Properties):
    """`wow.query.stream`: how a stream of rows is cut into chunks and responses."""

    chunk_size: Annotated[int, Positive, Doc("The rows in one chunk of a stream.")] = 500
    max_hold: Annotated[timedelta, Doc("How long one server-sent response runs. 0: no limit.")] = timedelta(
        seconds=30
    )


class StateProperties(Properties):
    """`wow.query.state`: the limits on replaying an aggregate, and on waiting for a write to show."""

    max_replay: Annotated[int, Doc("The most commits that one read may replay. 0: no limit.")] = 10_000
    min_version_wait: Annotated[timedelta, Doc("How long `min_version` and a strong read wait.")] = timedelta(
        seconds=2
    )


class WatchProperties(Properties):
    """`wow.query.watch`: live queries, and the poll that notices writes."""

    max_watchers: Annotated[int, Positive, Doc("The most live queries at once.")] = 1000
    poll_interval: Annotated[
        timedelta, Positive, Doc("How often each store is polled, for its watchers and followers together.")
    ] = timedelta(milliseconds=200)


class EventsProperties(Properties):
    """`wow.query.events`: what a query of event records must name."""

    unpinned: Annotated[
        Unpinned, Doc("`refuse`: an events query must name its aggregate ids in its top-level `and`.")
    ] = "allow"


class MemoryProperties(Properties):
    """`wow.query.memory`: whether a store in memory answers queries."""

    enabled: Annotated[bool, Doc("Off: a query of a store in memory is `unsupported-capability`.")] = True


class SensitivityProperties(Properties):
    """`wow.query.sensitivity`: what queries may do with masked fields."""

    display_comparable: Annotated[
        bool, Doc("Whether filters and sorts may use a `display` field, which lets a caller work it out.")
    ] = False


class DatasetProperties(Properties):
    """`wow.query.dataset`: the bound on queries of datasets, and where files declare datasets."""

    max_concurrent: Annotated[int, Doc("Dataset queries that run at once. 0: no bound.")] = 8
    max_wait: Annotated[timedelta | None, Doc("Overrides `wow.query.max-wait` for datasets.")] = None
    max_queued: Annotated[int | None, Doc("Overrides `wow.query.max-queued` for datasets.")] = None
    config_directory: Annotated[
        Path, Doc("`wow/dataset/<context>.<dataset>.json` in this folder declares a dataset without code.")
    ] = Path("config")


class HandlersProperties(Properties):
    """`wow.query.handlers`: the threads that run named queries, and the queue for them."""

    max_concurrent: Annotated[int, Positive, Doc("The threads that named queries' handlers run on.")] = 8
    max_wait: Annotated[timedelta | None, Doc("Overrides `wow.query.max-wait` for a thread.")] = None
    max_queued: Annotated[int, Doc("Waiters for a thread beyond this are refused at once.")] = 1000


class QueryProperties(Properties):
    """`wow.query`: the settings of the read path."""

    enabled: Annotated[bool, Doc("Off: no gateway and no routes. Appends and followers still work.")] = True
    require_explicit_entry: Annotated[
        bool, Doc("On: `gateway.execute` without an entry is refused. Off: it counts as in-process.")
    ] = False
    require_authenticated_scope: Annotated[
        bool,
        Doc(
            "On: an HTTP query is refused unless the authenticated caller pins its tenant. "
            "Off: the `Wow-Tenant` header is trusted for a caller that pins none."
        ),
    ] = True
    allow_cross_tenant: Annotated[
        bool, Doc("Whether a `cross_scope` caller may name several tenants in `Wow-Scope`.")
    ] = False
    unbounded_timeout: Annotated[timedelta, Doc("The timeout of `trusted().unbounded()`. 0: none.")] = (
        timedelta(seconds=30)
    )
    max_concurrent: Annotated[
        int | None, Doc("Queries that one store runs at once. 0: no bound. Unset: the bound adapts.")
    ] = None
    max_wait: Annotated[
        timedelta | None,
        Doc(
            "How long a query waits for a permit before it is `wow.query.busy`. 0: not at all. "
            "Unset: 200 ms, or up to 3 s in a burst of quick queries."
        ),
    ] = None
    max_queued: Annotated[
        int | None,
        Doc(
            "Waiters beyond this are refused at once. 0: no queue. "
            "Unset: as many as can be served in time, up to 10,000."
        ),
    ] = None
    slow_threshold: Annotated[
        timedelta, Doc("A read that takes this long is logged on `wowquery.slow`. 0: none is.")
    ] = timedelta(seconds=1)
    adaptive: AdaptiveProperties = AdaptiveProperties()
    budgets: BudgetsProperties = BudgetsProperties()
    count_cache: CountCacheProperties = CountCacheProperties()
    stream: StreamProperties = StreamProperties()
    state: StateProperties = StateProperties()
    watch: WatchProperties = WatchProperties()
    events: EventsProperties = EventsProperties()
    memory: MemoryProperties = MemoryProperties()
    sensitivity: SensitivityProperties = SensitivityProperties()
    dataset: DatasetProperties = DatasetProperties()
    handlers: HandlersProperties = HandlersProperties()
