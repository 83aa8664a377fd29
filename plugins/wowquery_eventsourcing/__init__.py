"""Lets wowquery follow an application that is written with the `eventsourcing` library.

- `model` has `follow`, which makes an aggregate type.
- `dcb` makes its parts for an application with dynamic consistency boundaries, and is imported only for one.
- `states` derives the state type from the application's class, and `introspection` the event types. Both read
  `annotations`. Where there are none, `inference` tells the types from the `assignments` in the source.
- `source` reads the notification log. `classifiers` tells which streams are the model's,
  and `commits` makes a commit of each of their events.
- `reader` calls the event store on a thread, with a recorder that `recorders` makes from the application's.
- `codec` stores and decodes the events, and `fold` applies them, one at a time if `left_folds` allows.
- `syntax` reads the source of the application's functions.
"""

from importlib.util import find_spec

if find_spec("eventsourcing") is None:
    raise ModuleNotFoundError("run `pip install 'wowquery[eventsourcing]'`", name="eventsourcing")

from wowquery_eventsourcing.model import follow
from wowquery_eventsourcing.states import infer_state

__all__ = ["follow", "infer_state"]
