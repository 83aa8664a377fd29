"""Hides the event loop from a workflow's code.

A task that it made would change the run between signals, and a timeout would cancel the writer's own task.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from wowquery.errors import ModelError


def foreign_wait(model: str, what: str) -> ModelError:
    return ModelError(
        f"{model} {what}: a workflow has no timers, tasks or activities, and awaits only until() and "
        "receive(), so do that work outside it and send the outcome as a signal"
    )


@contextmanager
def loopless(model: str) -> Iterator[None]:
    loop = asyncio._get_running_loop()
    stand_in: Any = _NoLoop(model)
    asyncio._set_running_loop(stand_in)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


class _NoLoop:
    def __init__(self, model: str) -> None:
        self._model = model

    def __getattr__(self, name: str) -> NoReturn:
        raise foreign_wait(self._model, "used the event loop")
