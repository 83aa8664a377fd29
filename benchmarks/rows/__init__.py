"""The families of rows, by the name that `--rows` takes. A new one is a module here and a line below."""

from benchmarks.rows import (
    appends,
    asking,
    blocking,
    catalog,
    commands,
    consumers,
    conveniences,
    dashboards,
    flood,
    following,
    growth,
    histories,
    http,
    live,
    logs,
    memory,
    mongo,
    overhead,
    processes,
    reads,
    references,
    repeats,
    search,
    start,
    tenants,
    transfers,
    types,
)

_READS = {
    "orm": reads.TYPED,
    "core": reads.CORE,
    "blocking": blocking.BLOCKING,
    "http": http.HTTP,
    "mongodb": mongo.TYPED,
    "opensearch": search.TYPED,
    "overhead": overhead.OVERHEAD,
    "repeated": repeats.REPEATED,
    "live": live.APPEND,
}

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

GROUPS = {
    "reads": list(_READS),
    "writes": list(_WRITES),
    "across": list(_ACROSS),
    "commands": list(_COMMANDS),
}
"""Names that `--rows` takes for several families."""

FAMILIES = {
    **_READS,
    "masked": reads.MASKED,
    "pydantic": reads.PYDANTIC,
    "paged": reads.PAGED,
    "groupings": dashboards.SERVING_STORE,
    "column-copy": dashboards.COLUMN_COPY,
    "growth": growth.GROWTH,
    **_WRITES,
    **_ACROSS,
    **_COMMANDS,
    "log": consumers.COMMITS,
    "search-copy": search.COPY,
    "strong": following.STRONG,
    "ask": asking.CACHED_RUN,
    "catalog": catalog.STORED,
    "import-time": start.IMPORT,
    "memory": memory.MEMORY,
}
