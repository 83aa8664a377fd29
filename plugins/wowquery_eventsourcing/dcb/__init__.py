"""Follows an application with dynamic consistency boundaries (DCB), which needs `eventsourcing` 9.5.

Its log has no streams: an event has a type, tags and bytes. The `ids` function that is given to `follow` says
which aggregates each event belongs to. This package presents those as streams, so the rest of the plugin
imports, stores and folds them as it does any other.

- `model` checks what `follow` was given, and makes the parts of the aggregate type.
- `styles` has what differs between an enduring object, a slice and a projector of plain events.
- `events` has an event as users' functions get it, and its form in a stream.
- `streams` finds the ids of each event, and the earlier events of an id.
- `source` reads the log, and makes the commits of each event.
"""
