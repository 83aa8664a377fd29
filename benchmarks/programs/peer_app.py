"""The peer's HTTP app, for uvicorn: FastAPI over SQLAlchemy's ORM."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import FastAPI, Header

from benchmarks.peers.orm import Orm, row_type
from benchmarks.peers.tables import async_engine
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.windows import Window

workload = WORKLOADS[os.environ["BENCH_KIND"]]
engine = async_engine(os.environ["BENCH_URL"])
orm = Orm(engine, workload, workload.pydantic_state)

Rank: Any = workload.rank_type
Row: Any = row_type(workload.pydantic_state)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.get("/rows")
async def rows(x_tenant: Annotated[str, Header()], key: str, low: Rank, high: Rank, limit: int) -> list[Row]:
    return await orm.rows(Window(x_tenant, key, low, high), limit)
