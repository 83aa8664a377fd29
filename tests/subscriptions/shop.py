"""Two small models, and a handler that notes what it is given."""

import asyncio
from dataclasses import dataclass

from tests.accounts import Deposited, accounts
from tests.planes import plane_for
from wowquery import AggregateType


@dataclass(frozen=True)
class Sent:
    text: str = ""


letters = AggregateType("post.letter", state=Sent, events=[Sent], evolve=lambda _, event: event)


def plane_at(url, models=(accounts, letters), poll="10ms", **wow):
    return plane_for(models, stores={"main": {"url": url}}, query={"watch": {"poll-interval": poll}}, **wow)


class Inbox(list):
    """A handler that notes each commit as its id and version, such as `a1`. It fails for `failing` ids."""

    def __init__(self, *failing):
        self.failing = set(failing)
        self.tries = 0

    async def __call__(self, commit):
        self.tries += 1
        if commit.id in self.failing:
            raise ValueError(f"no mail for {commit.events}")
        self.append(f"{commit.id}{commit.version}")


async def deposit(plane, ids, model=accounts):
    for id in ids:
        await plane.append(model, id, [Deposited(1)])


async def until(check):
    # Less than the heartbeat, at which every plane polls.
    async with asyncio.timeout(15):
        while not check():
            await asyncio.sleep(0.002)


async def reaches(plane, check=lambda status: not status.lag, name="mailer"):
    """The subscription's status once it passes a check, which by default is that it has caught up."""
    async with asyncio.timeout(20):
        while not check(status := (await plane.subscriptions())[name]):
            await asyncio.sleep(0.002)
    return status


async def delivered(url, models, declared=None, **options):
    """What one run of the subscription delivers, from its start until it has caught up."""
    plane, inbox = plane_at(url, declared or (accounts, letters)), Inbox()
    plane.subscribe("mailer", models, **options)(inbox)
    async with plane:
        await reaches(plane)
    return inbox
