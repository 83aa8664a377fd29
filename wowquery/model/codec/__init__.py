"""Turns the values of declared types into JSON and keys, and back.

- `values` has `Codec`, for one type. It runs the functions that `encoders` and `decoders` compile.
- `events` encodes a commit's events, and brings those that older code stored up to date.
- `stored_bodies` upcasts a stored event's JSON, and renames its fields.
- `side_data` keeps, beside the JSON, what that cannot hold: names of time zones, and unset fields.
- `foreign_objects` converts another library's objects into a model's own classes.
- `exact` and `times` handle decimals without rounding, and times that are given as text or numbers.
"""
