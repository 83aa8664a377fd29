"""The column copy: a model's snapshots once more, by column in this process's memory, for groupings.

- `copy` fills it, keeps it up with the snapshots, and says whether it may answer.
- `changes` finds the snapshots that have changed since it last looked.
- `status` is what is reported of it.
"""
