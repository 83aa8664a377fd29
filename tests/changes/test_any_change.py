"""Draws a model and changes to it, and runs each version beside the one before, and after a rollback.

Every answer must be a plain fold of the log by the code that gives it, or a refusal that is called for.
For a longer run: `WOWQUERY_TEST_EXAMPLES=200 pytest tests/changes/test_any_change.py`.
"""

import os
from contextlib import AsyncExitStack
from copy import deepcopy
from functools import reduce
from random import Random
from uuid import uuid4

import pytest

from tests.changes.changes import CHANGES
from tests.changes.drawing import Program, draw_instance, draw_model, shown
from tests.changes.oracle import Reader, Unreadable, as_stored
from tests.planes import plane_for
from wowquery import ModelError, NotCaughtUp

EXAMPLES = int(os.environ.get("WOWQUERY_TEST_EXAMPLES", "4"))
KEYS = [(tenant, id) for tenant in ("acme", "zeta") for id in ("a", "b")]
MISREAD = {"rename_field_unsaid", "renumber_enum", "change_scalar"}
"""Changes that may be refused before any event shows them, since the running code could write one."""


class Deployment:
    def __init__(self, random, url, exits):
        self.random, self.url, self.exits = random, url, exits
        self.log = {}

    def program(self, drawn):
        self.exits.callback((program := Program(drawn)).close)
        return program

    async def start(self, program):
        plane = plane_for([program.model], stores={"main": {"url": self.url}})
        return await self.exits.enter_async_context(plane)

    async def append(self, program, plane, times):
        for key in self.random.choices(KEYS, k=times):
            events = [
                draw_instance(self.random, cls) for cls in self.random.choices(program.drawn.events, k=2)
            ]
            del events[: self.random.randint(0, 1)]
            given, version = [program.instance(*each) for each in events], len(self.log.get(key, []))
            appending = plane.append(program.model, key[1], given, tenant=key[0], expected_version=version)
            if self.commits(program, key) is None:
                with pytest.raises(NotCaughtUp):
                    await appending
            else:
                await appending
                self.log.setdefault(key, []).append([as_stored(program.drawn, *each) for each in events])

    def commits(self, program, key, reader=None):
        """Each one's events as the program must read them, or `None` if it cannot."""
        read = (reader or Reader(program.drawn)).events
        try:
            commits = self.log.get(key, [])
            return [[program.instance(*it) for each in events for it in read(*each)] for events in commits]
        except Unreadable:
            return None

    async def check(self, program, plane):
        model, evolve, expected = program.model, program.module.evolve, {}
        for (tenant, id), commits in [(key, self.commits(program, key)) for key in self.log]:
            mine = plane.api.trusted(tenant=tenant).strong().snapshots(model)
            answers = plane.load(model, id, tenant=tenant), mine.get(id), mine.history(id)
            if commits is None:
                expected[tenant, id] = None
                for answer in answers:
                    with pytest.raises(NotCaughtUp):
                        await answer
                continue
            states = [reduce(evolve, sum(commits[:n], []), None) for n in range(1, len(commits) + 1)]  # noqa: RUF017
            loaded, got, history = [await answer for answer in answers]
            assert (loaded.version, loaded.state, got and got.state) == (len(commits), states[-1], states[-1])
            assert [entry.state for entry in history] == states
            expected[tenant, id] = states[-1], commits
        for tenant in {tenant for tenant, _ in self.log}:
            await self.check_queries(
                program, plane, tenant, {it[1]: expected[it] for it in sorted(expected) if it[0] == tenant}
            )
        set_aside = (await plane.status())[model.name].set_aside
        assert {(it.tenant, it.id) for it in set_aside} == {key for key in expected if expected[key] is None}
        assert set(await plane.verify(model)) == {key for key in expected if expected[key] is None}

    async def check_queries(self, program, plane, tenant, expected):
        reader = plane.api.trusted(tenant=tenant).strong()
        answers = reader.snapshots(program.model).list(), reader.events(program.model).list()
        if None in expected.values():
            for answer in answers:
                with pytest.raises(NotCaughtUp):
                    await answer
            return
        rows, records = [await answer for answer in answers]
        assert [row.state for row in rows] == [state for state, _ in expected.values() if state]
        bodies = [[each.body for each in record.events] for record in records]
        assert shown(bodies) == shown([events for _, commits in expected.values() for events in commits])


def changed(random, drawn, name):
    drawn = deepcopy(drawn)
    return None if CHANGES[name](random, drawn) is False else drawn


async def deploy(deployment, first, names):
    old = deployment.program(first)
    running = await deployment.start(old)
    await deployment.append(old, running, 6)
    for name in names:
        if (drawn := changed(deployment.random, old.drawn, name)) is None:
            continue
        new, reader = deployment.program(drawn), Reader(drawn)
        is_readable = None not in [deployment.commits(new, key, reader) for key in deployment.log]
        try:
            started = await deployment.start(new)
        except ModelError:
            assert not is_readable or reader.has_doubts or name in MISREAD, new.source
            await deployment.check(old, running)
            continue
        assert is_readable, new.source
        assert name != "reformat" or new.model.fingerprint == old.model.fingerprint
        for _ in range(2):
            await deployment.append(new, started, 2)
            await deployment.append(old, running, 2)
        await deployment.check(new, started)
        await deployment.check(old, running)
        await running.close()
        await deployment.check(old, rolled_back := await deployment.start(old))
        await rolled_back.close()
        if None in [deployment.commits(new, key) for key in deployment.log]:
            # The old code wrote what the new cannot read, and no later code would start.
            return
        old, running = new, started


@pytest.mark.parametrize("name", CHANGES)
async def test_every_answer_is_a_plain_fold_or_a_refusal(name, tmp_path):
    for seed in range(EXAMPLES):
        random = Random(f"{name} {seed}")
        first = next(it for it in iter(lambda: draw_model(random), None) if changed(random, it, name))  # noqa: B023
        url = f"memory://{uuid4().hex}" if seed % 4 else f"sqlite:///{tmp_path}/{seed}.db"
        print("seed", seed)
        async with AsyncExitStack() as exits:
            await deploy(
                Deployment(random, url, exits), first, [name, *random.sample(list(CHANGES), seed % 3)]
            )
