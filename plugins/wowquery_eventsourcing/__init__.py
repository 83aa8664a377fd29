"""Queries for an application that is written with the `eventsourcing` library."""

from importlib.util import find_spec

if find_spec("eventsourcing") is None:
    raise ModuleNotFoundError("run `pip install 'wowquery[eventsourcing]'`", name="eventsourcing")

from wowquery_eventsourcing.model import follow

__all__ = ["follow"]
