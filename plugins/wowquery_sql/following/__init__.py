"""Lets an aggregate type follow an application's own SQL table of events.

- `table_source` has the declaration.
- `event_table` selects the rows, `rows` presents them, and `commits` turns them into commits.
- `order` checks that the table numbers its rows, by its `layout` and by the rows themselves.
- `sqlite` and `postgresql` each read one kind of database.
- `message_db` and `marten` know those event stores' tables. They share `ready_made` and `event_names`.
"""
