"""Admission: bounds how many queries run in a store at once, so that reads cannot starve appends.

- `permits`: hands out the permits, and queues or refuses the queries that find none free.
- `adaptive`: lowers a store's bound while its appends suffer.
- `scans`: holds back a store's scans while they slow its writes, and leaves quick reads alone.
- `sizing`: builds each set of permits from the settings.
"""

from wowquery.admission.permits import Permits
from wowquery.admission.sizing import dataset_permits, handler_permits, store_permits

__all__ = ["Permits", "dataset_permits", "handler_permits", "store_permits"]
