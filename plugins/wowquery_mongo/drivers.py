"""Clients of either driver. They have the same methods, though not the same ones are awaited."""

import inspect
import sys
from importlib import import_module
from typing import Any, TypeAlias

from pymongo import AsyncMongoClient

Client: TypeAlias = AsyncMongoClient[dict[str, Any]]

_UNBOUNDED_POOL = 100


async def settled(result: object) -> Any:
    return await result if inspect.isawaitable(result) else result


def pool_size(client: Client) -> int:
    """How many calls it runs at once."""
    connections = int(client.options.pool_options.max_pool_size or _UNBOUNDED_POOL)
    return min(connections, motor_threads()) if is_motor(client) else connections


def is_motor(client: object) -> bool:
    motor = sys.modules.get("motor.motor_asyncio")
    return motor is not None and isinstance(client, motor.AsyncIOMotorClient)


def motor_threads() -> int:
    """Each call holds one until it is answered, and all of a process's clients share them."""
    return int(import_module("motor.frameworks.asyncio").max_workers)


async def drop_connections(client: Any, *, busy: bool = False) -> None:
    """Close the idle ones, and with `busy` fail the calls on the others. Neither driver has a public way."""
    topology = (client.delegate if is_motor(client) else client)._topology
    for server in [] if topology is None else list(topology._servers.values()):
        await settled(server.pool._reset(close=False, pause=False, interrupt_connections=busy))


async def forget_transaction(session: Any) -> None:
    """For one that the server has undone. The driver's `abort_transaction` would wait for a majority."""
    await settled(getattr(session, "delegate", session)._transaction.reset())
