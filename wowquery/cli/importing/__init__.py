"""Appends commits from a file of JSON Lines, so that importing the file again stores none twice.

- `input_file` keeps a temporary copy of the input, and summarises it.
- `lines` parses a line into a commit, and digests both so that they can be compared.
- `request_ids` makes the ids by which an imported commit is recognised later.
- `comparison` loads the lines and the stored commits into a temporary database.
- `resuming` decides from that database which lines are stored already.
- `importer` drives those steps, and appends the other lines.
"""
