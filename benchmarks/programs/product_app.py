"""wowquery's routes, for uvicorn. Like the peer's, they take the tenant from a header."""

import os

from benchmarks.product import plane_on
from benchmarks.workloads import WORKLOADS
from wowquery import Caller

# A short hold makes a long stream resume many times.
plane = plane_on(
    os.environ["BENCH_URL"], WORKLOADS[os.environ["BENCH_KIND"]].model, stream={"max-hold": "100ms"}
)
app = plane.asgi(caller=lambda request: Caller(tenant=request.headers["x-tenant"]))
