"""Hides the differences between the two drivers, PyMongo's async client and Motor.

They have the same methods, but differ in which are awaited. All use of their private names is here too.
"""

import inspect
import sys
from importlib import import_module
from typing import Any, TypeAlias

from pymongo import AsyncMongoClient

Client: TypeAlias = AsyncMongoClient[dict[str, Any]]

_UNBOUNDED_POOL = 100
"""The size that is assumed for a pool with no limit."""


async def maybe_await(result: object) -> Any:
    """The result of a call that is a coroutine in one driver and a plain call in the other."""
    return await result if inspect.isawaitable(result) else result


def pool_size(client: Client) -> int:
    """How many calls a client can run at once."""
    connections = int(client.options.pool_options.max_pool_size or _UNBOUNDED_POOL)
    return min(connections, motor_threads()) if is_motor(client) else connections


def is_motor(client: object) -> bool:
    """Whether a client is Motor's. It does not import Motor, which is optional."""
    motor = sys.modules.get("motor.motor_asyncio")
    return motor is not None and isinstance(client, motor.AsyncIOMotorClient)


def motor_threads() -> int:
    """How many threads Motor has. Each call holds one until answered, and a process's clients share them."""
    return int(import_module("motor.frameworks.asyncio").max_workers)


async def drop_connections(client: Any, *, busy: bool = False) -> None:
    """Close a client's idle connections. With `busy`, also fail the calls that are running on the others.

    Neither driver has a public way to do it.
    """
    topology = (client.delegate if is_motor(client) else client)._topology
    for server in [] if topology is None else list(topology._servers.values()):
        await maybe_await(server.pool._reset(close=False, pause=False, interrupt_connections=busy))


async def forget_transaction(session: Any) -> None:
    """Mark a session as having no transaction, after the server has undone it.

    The driver's public `abort_transaction` would wait for a majority.
    """
    await maybe_await(getattr(session, "delegate", session)._transaction.reset())
