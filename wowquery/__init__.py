"""The query plane for event-sourced Python applications.

Declare an `AggregateType`, a `workflow` or a `Dataset`, and give it to a `QueryPlane`, or to a
`BlockingPlane` in code that is not async. Append events to the plane, and read through `plane.api`, with
filters built from `F`.

This module exports the public names. Those for plugins are in `wowquery.spi`, and those for tests in
`wowquery.testing`.
"""

from typing import TYPE_CHECKING

from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.record_readers import RecordReader, SnapshotReader
from wowquery.catalog.catalog import Catalog, CatalogSummary
from wowquery.catalog.entries import CatalogEntry
from wowquery.catalog.queries import Statement
from wowquery.catalog.tasks import CatalogTask
from wowquery.errors import (
    AggregateNotFound,
    Busy,
    DatasetNotFound,
    DecodeFailed,
    EntryChanged,
    FailedEntity,
    Forbidden,
    HandlerFailed,
    InvalidCommit,
    InvalidEntry,
    InvalidQuery,
    MalformedQuery,
    MalformedRequest,
    MinVersionNotReached,
    ModelError,
    NotCaughtUp,
    NotFound,
    NotUnique,
    OutcomeUnknown,
    PlaneClosed,
    QueryFailed,
    QueryTimeout,
    Rejected,
    RequestConflict,
    RunFailed,
    SettingsError,
    StorageFailed,
    StorageUnavailable,
    TooManyGroups,
    Unauthenticated,
    UnknownQuery,
    VersionConflict,
    Violation,
    WowError,
)
from wowquery.gateway.answers import HistoryEntry
from wowquery.gateway.authorization import Scope
from wowquery.gateway.explain import Explanation
from wowquery.handlers.workflows.decorators import query, signal, workflow
from wowquery.handlers.workflows.run import receive, register_query, until
from wowquery.handlers.workflows.workflow_type import RunState
from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.builder import F
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.parsing import parse_query, to_document
from wowquery.model.aggregate import AggregateType
from wowquery.model.caller import Caller
from wowquery.model.commits import Appended, Commit, Committed, Receipt
from wowquery.model.dataset import Dataset
from wowquery.model.decisions import Decision
from wowquery.model.event_classes import event
from wowquery.model.fold import DELETED, Deleted
from wowquery.model.identifiers import NOBODY
from wowquery.model.markers import Epoch, FormerNames, Index, Masked, Ref, Sensitive, Text, Unique
from wowquery.model.projection import Projection
from wowquery.model.results import Count, CursorPage, EventRecord, Operator, Page, RecordedEvent, Snapshot
from wowquery.model.source import Rescoped, Source, SourceReplaced
from wowquery.plane import BlockingPlane, QueryPlane
from wowquery.repository.status import ModelStatus
from wowquery.repository.subscription_status import ParkedAggregate, SubscriptionStatus
from wowquery.repository.verify import Difference
from wowquery.settings import QueryProperties, WowProperties, load_settings

if TYPE_CHECKING:
    from wowquery.wiring.container import Container
else:

    def __getattr__(name):
        # On demand, because dependency-injector loads every web framework that is installed.
        if name != "Container":
            raise AttributeError(f"module 'wowquery' has no attribute {name!r}")
        from wowquery.wiring.container import Container

        return Container


__all__ = [
    "DELETED",
    "NOBODY",
    "AggregateNotFound",
    "AggregateType",
    "Appended",
    "BlockingPlane",
    "Busy",
    "Caller",
    "Catalog",
    "CatalogEntry",
    "CatalogSummary",
    "CatalogTask",
    "Commit",
    "Committed",
    "Container",
    "Count",
    "CursorPage",
    "Dataset",
    "DatasetNotFound",
    "Decision",
    "DecodeFailed",
    "Deleted",
    "Difference",
    "Elements",
    "EntryChanged",
    "Epoch",
    "EventRecord",
    "Explanation",
    "F",
    "FailedEntity",
    "Filter",
    "Forbidden",
    "FormerNames",
    "Group",
    "HandlerFailed",
    "Having",
    "HistoryEntry",
    "Index",
    "InvalidCommit",
    "InvalidEntry",
    "InvalidQuery",
    "MalformedQuery",
    "MalformedRequest",
    "Masked",
    "Metric",
    "MinVersionNotReached",
    "ModelError",
    "ModelStatus",
    "NotCaughtUp",
    "NotFound",
    "NotUnique",
    "Operator",
    "OutcomeUnknown",
    "Page",
    "ParkedAggregate",
    "PlaneClosed",
    "Projection",
    "QueryApi",
    "QueryFailed",
    "QueryPlane",
    "QueryProperties",
    "QueryTimeout",
    "Reader",
    "Receipt",
    "RecordReader",
    "RecordedEvent",
    "Ref",
    "Rejected",
    "RequestConflict",
    "Rescoped",
    "RunFailed",
    "RunState",
    "Scope",
    "Sensitive",
    "SettingsError",
    "Snapshot",
    "SnapshotReader",
    "Sort",
    "Source",
    "SourceReplaced",
    "Statement",
    "StorageFailed",
    "StorageUnavailable",
    "SubscriptionStatus",
    "Text",
    "TooManyGroups",
    "Unauthenticated",
    "Unique",
    "UnknownQuery",
    "VersionConflict",
    "Violation",
    "WowError",
    "WowProperties",
    "event",
    "load_settings",
    "parse_query",
    "query",
    "receive",
    "register_query",
    "signal",
    "to_document",
    "until",
    "workflow",
]
