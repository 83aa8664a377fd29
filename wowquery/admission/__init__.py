"""Permits per store, and the bound that adapts to write pressure."""

from wowquery.admission.permits import Permits
from wowquery.admission.sizing import dataset_permits, handler_permits, store_permits

__all__ = ["Permits", "dataset_permits", "handler_permits", "store_permits"]
