"""Counts the work of a query of `shop.order`, in SQLite's steps or PostgreSQL's rows."""

import json

from sqlalchemy import create_engine

from tests.plugins.sql.shop import snapshots
from wowquery import F
from wowquery_sql.sqlite.connection import SqliteConnection


class Meter:
    def __init__(self, url, plane):
        self.url, self.plane = url, plane
        self.database = plane.container.stores()["main"].database
        self.fetch, self.database.fetch = self.database.fetch, self.record

    async def record(self, sql, parameters, fresh):
        if "shop_order" in sql:
            self.last = sql, parameters
        return await self.fetch(sql, parameters, fresh)

    async def plan(self, answer):
        await answer
        return "\n".join(await self.database.plan(*self.last, True))

    async def share(self, answer):
        """Of the work that reading every row of the tenant takes."""
        work = await self.work(answer)
        return work / await self.work(snapshots(self.plane).list(F.state.weight < 0))

    async def work(self, answer):
        await answer
        sql, parameters = self.last
        if not self.url.startswith("sqlite"):
            [(plan,)] = await self.fetch(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", parameters, True)
            return rows_read((json.loads(plan) if isinstance(plan, str) else plan)[0]["Plan"])
        steps, connection = [], SqliteConnection(create_engine(self.url), ()).claim()
        connection.driver.set_progress_handler(lambda: steps.append(1), 10)
        connection.fetch(sql, parameters)
        await connection.close()
        return len(steps)


def rows_read(node):
    own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    return max([own, *map(rows_read, node.get("Plans", ()))])
