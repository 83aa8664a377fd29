"""Measures typed reads on MongoDB, against Beanie."""

from collections.abc import AsyncIterator

from benchmarks.data import warmed
from benchmarks.peers.odm import opened_odm
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import Result
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import ReadComparison
from benchmarks.stores import Mongo


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        workload = data.workload
        async with plane_on(data.url, workload.model) as plane, opened_odm(data.url, workload) as odm:
            contest = ReadComparison(data, bench.seconds, WowqueryReads(plane, workload), odm)
            for size, times in (20, 1.8), (100, 2):
                yield await contest.rows(size, times)
                yield await contest.cursor(size, times)
            yield await contest.rows(1000, 2)
            yield await contest.paged(20, 1.8)


TYPED = Family("Typed reads on MongoDB", ("wowquery", "Beanie"), _measure, (Mongo.name,))
