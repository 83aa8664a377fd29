"""Datasets over tables that a test makes."""

import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import make_dataclass

import duckdb

from tests.planes import plane_for
from tests.servers.postgres import execute
from wowquery import Dataset


def run(url, script):
    """As the program that owns the tables."""
    scheme, _, file = url.partition(":///")
    if scheme == "sqlite":
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(script)
    elif scheme == "duckdb":
        with duckdb.connect(file) as connection:
            connection.execute(script)
    else:
        execute(url, script)


def plane_of(url, *models, query=None, store=None):
    return plane_for(models, stores={"main": {"url": url, **(store or {})}}, query=query or {})


@asynccontextmanager
async def opened(url, table="t", /, query=None, store=None, **columns):
    """A trusted reader. The identity is `id`, an integer."""
    row = make_dataclass("Row", {"id": int, **columns}.items())
    dataset = Dataset("legacy.row", row=row, table=table, identity="id", shared=True)
    async with plane_of(url, dataset, query=query, store=store) as plane:
        yield plane.api.trusted().dataset(dataset)


async def ids(reader, *filter, **options):
    return [row.id async for row in reader.stream(*filter, **options)]


async def values(reader):
    return [row.v for row in await reader.list()]
