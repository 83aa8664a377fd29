"""Layers of TOML files and variables, bound to frozen property objects that know their origins."""

from wowquery.settings.aggregates import AggregateProperties
from wowquery.settings.binding import bind_options
from wowquery.settings.budgets import Budget, EntryPolicy
from wowquery.settings.http import HttpProperties, JwtProperties
from wowquery.settings.listing import Setting, list_settings
from wowquery.settings.loading import load_settings
from wowquery.settings.properties import Doc, Matches, Positive, Properties
from wowquery.settings.query import CountCacheProperties, QueryProperties
from wowquery.settings.secrets import Secret, Url
from wowquery.settings.stores import StoreProperties
from wowquery.settings.wow import WowProperties

__all__ = [
    "AggregateProperties",
    "Budget",
    "CountCacheProperties",
    "Doc",
    "EntryPolicy",
    "HttpProperties",
    "JwtProperties",
    "Matches",
    "Positive",
    "Properties",
    "QueryProperties",
    "Secret",
    "Setting",
    "StoreProperties",
    "Url",
    "WowProperties",
    "bind_options",
    "list_settings",
    "load_settings",
]
