"""What a store plugin implements, and the values that pass between it and the core.

Extend `Store`, and give it the roles that it plays: `Views` with `View` to keep generations, `Logs` with
`Log` to keep commits, `Tables` to read datasets. Queries go to `Records`, and `ScanningRecords` answers them
all from one `scan` method. The shapes say what a schema's keys hold. `wowquery.testing.StoreContract` tests
the result.
"""

from wowquery.ir.statements import Capabilities, Feature
from wowquery.model.commits import REDACTION, AggregateKey, CommitHeader, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.model.records import event_record
from wowquery.model.schema.shapes import (
    Either,
    Key,
    ListOf,
    MapOf,
    Object,
    Opaque,
    Scalar,
    Schema,
    Shape,
    ValueType,
)
from wowquery.stores.evaluation.scanning import ScanningRecords
from wowquery.stores.roles import Inline, Log, Logs, Records, Tables, View, Views, Write, Written
from wowquery.stores.shared.keys import KeyCodec
from wowquery.stores.store import Store, StoreContext
from wowquery.stores.values import (
    Changes,
    Checkpoint,
    Generation,
    GenerationInfo,
    Head,
    HistorySnapshot,
    Loaded,
    PoolSize,
    SetAsideRecord,
    StoredRow,
    StoreExplanation,
)

__all__ = [
    "DEFAULT_TENANT",
    "REDACTION",
    "AggregateKey",
    "Capabilities",
    "Changes",
    "Checkpoint",
    "CommitHeader",
    "Either",
    "Feature",
    "Generation",
    "GenerationInfo",
    "Head",
    "HistorySnapshot",
    "Inline",
    "Key",
    "KeyCodec",
    "ListOf",
    "Loaded",
    "Log",
    "Logs",
    "MapOf",
    "Object",
    "Opaque",
    "PoolSize",
    "Records",
    "Scalar",
    "ScanningRecords",
    "Schema",
    "SetAsideRecord",
    "Shape",
    "Store",
    "StoreContext",
    "StoreExplanation",
    "StoredCommit",
    "StoredRow",
    "Tables",
    "ValueType",
    "View",
    "Views",
    "Write",
    "Written",
    "event_record",
]
