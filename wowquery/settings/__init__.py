"""Settings: layers of TOML files and variables, bound to frozen, typed objects that know their origins.

`sections` declares every key of the core, with the classes and markers of `properties`. `loading` finds the
layers, `layers` reads each, `names` matches what is written to a key, `values` converts it, and `binding`
builds the objects. `secrets` hides passwords, and `listing` shows the result.
"""

from wowquery.settings.binding import bind_options
from wowquery.settings.listing import Setting, list_settings
from wowquery.settings.loading import load_settings
from wowquery.settings.properties import Doc, Matches, Positive, Properties
from wowquery.settings.secrets import Secret, Url
from wowquery.settings.sections.http import HttpProperties, JwtProperties
from wowquery.settings.sections.query import Budget, CountCacheProperties, QueryProperties
from wowquery.settings.sections.wow import AggregateProperties, StoreProperties, WowProperties

__all__ = [
    "AggregateProperties",
    "Budget",
    "CountCacheProperties",
    "Doc",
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
