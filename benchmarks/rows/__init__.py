"""The families of rows, by the name that `--rows` takes. A new one is a module here and a line below."""

from benchmarks.rows import (
    appends,
    asking,
    blocking,
    catalog,
    commands,
    consumers,
    conveniences,
    counts,
    flood,
    following,
    growth,
    histories,
    http,
    logs,
    memory,
    mongo,
    overhead,
    processes,
    reads,
    references,
    search,
    start,
    sums,
    tenants,
    transfers,
    types,
)

_WRITES = {
    "load-append": commands.LOAD_THEN_APPEND,
    "append-all": appends.BULK,
    "append": appends.CONCURRENT,
    "processes": processes.TWO,
    "rebuild": logs.REBUILD,
    "disk": logs.DISK,
    "growing-state": histories.GROWING,
    "long-history": histories.LONG,
    "idle": types.IDLE,
    "first-start": types.FIRST_START,
    "tenants": tenants.STREAM,
    "flood": flood.FLOOD,
}

_ACROSS = {
    "references": references.RELATED,
    "projection": consumers.PROJECTION,
    "subscription": consumers.DELIVERIES,
}

_COMMANDS = {"execute-unique": conveniences.COSTS, "transfer": transfers.TRANSFERS}

GROUPS = {"writes": list(_WRITES), "across": list(_ACROSS), "commands": list(_COMMANDS)}
"""Names that `--rows` takes for several families."""

FAMILIES = {
    "reads": reads.TYPED,
    "masked": reads.MASKED,
    "pydantic": reads.PYDANTIC,
    "paged": reads.PAGED,
    "mongodb": mongo.TYPED,
    "opensearch": search.TYPED,
    "blocking": blocking.BLOCKING,
    "overhead": overhead.OVERHEAD,
    "http": http.HTTP,
    "count": counts.REPEATED,
    "sum": sums.GROUPED,
    "growth": growth.GROWTH,
    **_WRITES,
    **_ACROSS,
    **_COMMANDS,
    "strong": following.STRONG,
    "ask": asking.CACHED_RUN,
    "catalog": catalog.STORED,
    "import-time": start.IMPORT,
    "memory": memory.MEMORY,
}
