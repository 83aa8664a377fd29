"""Lets wowquery follow an application that is written with the `eventsourcing` library.

- `model` has `follow`, which makes an aggregate type from the other parts.
- `introspection` derives the state and event types from the application's classes.
- `source` reads the notification log. `classifiers` tells which streams are the model's,
  and `commits` makes a commit of each of their events.
- `codec` stores and decodes the events, and `fold` applies them.
"""

from importlib.util import find_spec

if find_spec("eventsourcing") is None:
    raise ModuleNotFoundError("run `pip install 'wowquery[eventsourcing]'`", name="eventsourcing")

from wowquery_eventsourcing.model import follow

__all__ = ["follow"]
