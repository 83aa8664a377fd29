"""The families of rows, by the name that `--rows` takes. A new one is a module here and a line below."""

from benchmarks.rows import (
    appends,
    asking,
    blocking,
    counts,
    flood,
    following,
    growth,
    http,
    memory,
    overhead,
    reads,
    start,
    sums,
)

FAMILIES = {
    "reads": reads.TYPED,
    "masked": reads.MASKED,
    "pydantic": reads.PYDANTIC,
    "paged": reads.PAGED,
    "blocking": blocking.BLOCKING,
    "overhead": overhead.OVERHEAD,
    "http": http.HTTP,
    "count": counts.REPEATED,
    "sum": sums.GROUPED,
    "growth": growth.GROWTH,
    "append": appends.CONCURRENT,
    "append-all": appends.BULK,
    "strong": following.STRONG,
    "ask": asking.HELD,
    "flood": flood.FLOOD,
    "import-time": start.IMPORT,
    "memory": memory.MEMORY,
}
