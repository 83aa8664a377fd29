"""Gives the follower a recorder of its own, which reads the same events as the application's.

A recorder is the library's access to its event store. The follower's is made from the application's, and
never from settings, so it reads the same database, schema and table whatever those are.

- `follower_recorder` chooses by the application's recorder.
- `shared` has `FollowerRecorder`, which is used as it is for a store that has no module here.
- `sqlite` and `postgres` are for the library's own stores.
- `sqlalchemy`, `django` and `umadb` are for the packages `eventsourcing-sqlalchemy` and so on.
"""

import sys
from importlib import import_module
from typing import Any

from wowquery_eventsourcing.recorders.shared import FollowerRecorder

_MODULES = {
    ("eventsourcing.sqlite", "SQLiteRecorder"): "sqlite",
    ("eventsourcing.postgres", "PostgresRecorder"): "postgres",
    ("eventsourcing_sqlalchemy.recorders", "SQLAlchemyAggregateRecorder"): "sqlalchemy",
    ("eventsourcing_django.recorders", "DjangoAggregateRecorder"): "django",
    ("eventsourcing_umadb.recorders", "UmaDBAggregateRecorder"): "umadb",
    ("eventsourcing_umadb.recorders", "UmaDBDCBRecorder"): "umadb",
}
"""For each class of recorder, by its module and name, our module. Each needs that recorder's packages."""


def follower_recorder(recorder: Any) -> FollowerRecorder:
    """Make the follower's recorder from the application's. It connects when it is first used."""
    for (module, name), ours in _MODULES.items():
        if isinstance(recorder, getattr(sys.modules.get(module), name, ())):
            own: FollowerRecorder = import_module(f"{__name__}.{ours}").OwnRecorder(recorder)
            return own
    return FollowerRecorder(recorder)


__all__ = ["FollowerRecorder", "follower_recorder"]
