"""Models: what an application declares, and all that is derived from those declarations.

What applications write and get back:

- `aggregate`, `dataset`, `dataset_file`: the kinds of model.
- `event_classes`, `fold`, `markers`: `@event`, `evolve`, and the markers for `Annotated`.
- `source`: the protocols of another library's log that a model follows. `uuids`: how those spell UUIDs.
- `workflow`: what workflows share, and the protocol of an engine that runs a model's.
- `caller`, `commits`, `decisions`, `identifiers`, `results`: what a plane is given, and what readers return.

What is derived, where each uses only those before it:

- `value_errors`: why a value cannot be stored or read.
- `schema`: parses annotations, and gives the shapes, keys and indexes that planners and stores use.
- `masking`: which values are sensitive, and how they are hidden in JSON.
- `versions`: fingerprints, and the comparison of one version of a model with another.
- `codec`: turns values and events into JSON and keys, and back.
- `named_queries`: the handlers of named queries, with their parameters and replies.
- `unique`: the unique constraints, and the claims that a state makes under them.
- `records`: builds snapshots and event records, and turns stored records into rows.

Import from the modules themselves: the packages export nothing.
"""
