"""Planes whose models have column copies, and checks that it was the copy which answered."""

import asyncio
from contextlib import contextmanager

from wowquery import QueryPlane, load_settings


def settings_with_copies(models, url="memory://", *, columns=(), stores=(), queries=(), **wow):
    query = {"count-cache": {"enabled": False}, "watch": {"poll-interval": "20ms"}, **wow.pop("query", {})}
    overrides = {
        "stores": {"main": {"url": url}, "columns": {"url": "duckdb://", **dict(columns)}, **dict(stores)},
        "aggregates": {
            it.name: {"query": {"analytics": {"store": "columns"}, **dict(queries)}} for it in models
        },
        "query": query,
        **wow,
    }
    return load_settings([], environ={}, overrides={"wow": overrides})


def plane_with_copies(models, url="memory://", **more):
    return QueryPlane(models, settings=settings_with_copies(models, url, **more))


def copy_of(plane, model):
    return next(it for it in plane.container.model_repositories() if it.model.name == model.name).column_copy


async def eventually(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.002)


async def filled(plane, model):
    copy = copy_of(plane, model)
    await eventually(lambda: copy.state == "ready")
    return copy


@contextmanager
def answered_by(copy, times=1):
    before = copy.answered
    yield
    assert copy.answered - before == times, (copy.state, copy.reason)
