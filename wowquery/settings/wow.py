"""The root table, `wow`."""

from collections.abc import Mapping
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from wowquery.settings.aggregates import AggregateProperties
from wowquery.settings.http import HttpProperties
from wowquery.settings.properties import ByteSize, Doc, Positive, Properties
from wowquery.settings.query import QueryProperties
from wowquery.settings.stores import Ddl, StoreProperties


class CatalogProperties(Properties):
    directory: Annotated[Path, Doc("The folder of stored queries.")] = Path("config/wow/catalog")


class WowProperties(Properties):
    models: Annotated[tuple[str, ...], Doc("The modules that define the models.")] = ()
    follow: Annotated[bool, Doc("Off: this process runs no follower; `wowquery follow` runs them.")] = True
    ddl: Annotated[
        Ddl, Doc("`auto` creates and updates tables, `validate` only checks them, `none` does neither.")
    ] = "auto"
    max_commit_size: Annotated[
        ByteSize, Positive, Doc("The most JSON that one commit's events may come to.")
    ] = ByteSize(16 * 1024 * 1024)
    write_timeout: Annotated[
        timedelta, Positive, Doc("How long an append, or any call to a store but a query, may wait.")
    ] = timedelta(seconds=30)
    query: QueryProperties = QueryProperties()
    stores: Mapping[str, StoreProperties] = field(default_factory=dict)
    aggregates: Mapping[str, AggregateProperties] = field(default_factory=dict)
    http: HttpProperties = HttpProperties()
    catalog: CatalogProperties = CatalogProperties()
    origins: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The file or variable behind each key that is not at its default."""
