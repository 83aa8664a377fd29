"""wowquery's HTTP app, for uvicorn. Like the peer's, it takes the tenant from a header."""

import os

from benchmarks.reads import plane_on
from benchmarks.workloads import WORKLOADS
from wowquery import Caller

# A short hold makes a long stream resume many times.
plane = plane_on(
    os.environ["BENCH_URL"], WORKLOADS[os.environ["BENCH_KIND"]].model, stream={"max-hold": "100ms"}
)
app = plane.asgi(caller=lambda request: Caller(tenant=request.headers["x-tenant"]))
