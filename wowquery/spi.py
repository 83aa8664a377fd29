"""What a plugin imports."""

from wowquery.errors import (
    DecodeFailed,
    InvalidCommit,
    ModelError,
    OutcomeUnknown,
    QueryFailed,
    QueryTimeout,
    SettingsError,
    StorageFailed,
    StorageUnavailable,
    WowError,
)
from wowquery.model.adopting import Adopter, is_storable
from wowquery.model.aggregate_records import event_record
from wowquery.model.codec import Encoded
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.csv.cells import CsvColumn
from wowquery.model.csv.reader import CsvBatch, read_csv
from wowquery.model.csv.text import TextFile, UnreadableFile
from wowquery.model.dataset import Dataset
from wowquery.model.events import EncodedEvents, EventCodec
from wowquery.model.exact import EXACT
from wowquery.model.fold import Fold, Folded
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier
from wowquery.model.keys import KEY_OF, NANOSECONDS_IN, VALUE_OF, decimal_fits
from wowquery.model.markers import EpochUnit
from wowquery.model.refusal import withheld
from wowquery.model.schema import Schema
from wowquery.model.shapes import Either, Key, ListOf, MapOf, Object, Opaque, Scalar, Shape, ValueType
from wowquery.model.source import Connector
from wowquery.model.text import fold, passages, searchable_paths, variants, words
from wowquery.plan.arithmetic import MAX_EXACT_DIGITS, calculate, may_be_refused, too_many_digits
from wowquery.plan.capabilities import Capabilities, Feature
from wowquery.plan.conditions import (
    ALWAYS,
    NEVER,
    AllOf,
    AnyElement,
    AnyOf,
    Arithmetic,
    Compare,
    Comparison,
    Computed,
    Condition,
    Constant,
    Entry,
    Exists,
    Expression,
    Field,
    In,
    IsNull,
    Not,
    Search,
    Slot,
    SnapshotMatches,
    Step,
    TextMatch,
    Value,
)
from wowquery.plan.keyset import beyond
from wowquery.plan.statements import (
    Calendar,
    Call,
    Floor,
    Grouping,
    GroupKey,
    GroupOrder,
    Measure,
    Order,
    Period,
    Select,
    Statement,
    Tally,
    Terms,
    Unnest,
)
from wowquery.projections.spilling import SpillingLru
from wowquery.settings import Doc, Positive, Properties, Secret, StoreProperties, Url
from wowquery.settings.properties import ByteSize
from wowquery.sources.gaps import Gap, Gaps
from wowquery.sources.numbered import Counter, NumberedLog, NumberedSource
from wowquery.sources.postgres import PostgresGaps
from wowquery.sources.worker import Worker
from wowquery.stores.keeping.coverage import (
    conjuncts,
    in_index_order,
    looked_up,
    ordering_indexes,
    pins,
    ranged,
    scans,
)
from wowquery.stores.keeping.decimals import decimal_digits, decimal_from_sortable, sortable_decimal
from wowquery.stores.keeping.declared import resolve_index, without_positions
from wowquery.stores.keeping.documents import Convert, DocumentMaker, Steps, members_of, unchanged
from wowquery.stores.keeping.names import digest, safe_name
from wowquery.stores.keeping.owners import OwnerLookups
from wowquery.stores.keeping.words import alternatives, record_words
from wowquery.stores.memory.fields import Run
from wowquery.stores.memory.grouping import group as group_rows
from wowquery.stores.memory.matching import matcher
from wowquery.stores.memory.ordering import leading
from wowquery.stores.roles import Inline, Log, Logs, Records, Tables, View, Views, Write, Written
from wowquery.stores.store import Store, StoreContext
from wowquery.stores.values import (
    Changes,
    Checkpoint,
    Explained,
    Generation,
    GenerationInfo,
    Head,
    HistorySnapshot,
    Loaded,
    Pool,
    Row,
    SetAsideRecord,
)

__all__ = [
    "ALWAYS",
    "DEFAULT_TENANT",
    "EXACT",
    "KEY_OF",
    "MAX_EXACT_DIGITS",
    "NANOSECONDS_IN",
    "NEVER",
    "VALUE_OF",
    "Adopter",
    "AggregateKey",
    "AllOf",
    "AnyElement",
    "AnyOf",
    "Arithmetic",
    "ByteSize",
    "Calendar",
    "Call",
    "Capabilities",
    "Changes",
    "Checkpoint",
    "Compare",
    "Comparison",
    "Computed",
    "Condition",
    "Connector",
    "Constant",
    "Convert",
    "Counter",
    "CsvBatch",
    "CsvColumn",
    "Dataset",
    "DecodeFailed",
    "Doc",
    "DocumentMaker",
    "Either",
    "Encoded",
    "EncodedEvents",
    "Entry",
    "EpochUnit",
    "EventCodec",
    "Exists",
    "Explained",
    "Expression",
    "Feature",
    "Field",
    "Floor",
    "Fold",
    "Folded",
    "Gap",
    "Gaps",
    "Generation",
    "GenerationInfo",
    "GroupKey",
    "GroupOrder",
    "Grouping",
    "Head",
    "HistorySnapshot",
    "Identifier",
    "In",
    "Inline",
    "InvalidCommit",
    "IsNull",
    "Key",
    "ListOf",
    "Loaded",
    "Log",
    "Logs",
    "MapOf",
    "Measure",
    "ModelError",
    "Not",
    "NumberedLog",
    "NumberedSource",
    "Object",
    "Opaque",
    "Order",
    "OutcomeUnknown",
    "OwnerLookups",
    "Period",
    "Pool",
    "Positive",
    "PostgresGaps",
    "Properties",
    "QueryFailed",
    "QueryTimeout",
    "Receipt",
    "Records",
    "Row",
    "Run",
    "Scalar",
    "Schema",
    "Search",
    "Secret",
    "Select",
    "SetAsideRecord",
    "SettingsError",
    "Shape",
    "Slot",
    "SnapshotMatches",
    "SpillingLru",
    "Statement",
    "Step",
    "Steps",
    "StorageFailed",
    "StorageUnavailable",
    "Store",
    "StoreContext",
    "StoreProperties",
    "StoredCommit",
    "Tables",
    "Tally",
    "Terms",
    "TextFile",
    "TextMatch",
    "Unnest",
    "UnreadableFile",
    "Url",
    "Value",
    "ValueType",
    "View",
    "Views",
    "Worker",
    "WowError",
    "Write",
    "Written",
    "alternatives",
    "beyond",
    "calculate",
    "conjuncts",
    "decimal_digits",
    "decimal_fits",
    "decimal_from_sortable",
    "digest",
    "event_record",
    "fold",
    "group_rows",
    "in_index_order",
    "is_storable",
    "leading",
    "looked_up",
    "matcher",
    "may_be_refused",
    "members_of",
    "ordering_indexes",
    "passages",
    "pins",
    "ranged",
    "read_csv",
    "record_words",
    "resolve_index",
    "safe_name",
    "scans",
    "searchable_paths",
    "sortable_decimal",
    "too_many_digits",
    "unchanged",
    "variants",
    "withheld",
    "without_positions",
    "words",
]
