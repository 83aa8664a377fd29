"""The tables of docs/store-matrix.md. `python -m tests.stores.matrix` writes them."""

from pathlib import Path

from wowquery.spi.store import Feature, Store
from wowquery.stores.memory import MemoryStore
from wowquery.stores.memory.records import MemoryRecords
from wowquery_elasticsearch import SearchStore
from wowquery_elasticsearch.reading.records import SearchRecords
from wowquery_mongo import MongoStore
from wowquery_mongo.records import MongoRecords
from wowquery_sql.datasets.relation import CAPABILITIES as DATASETS
from wowquery_sql.duckdb import DuckdbStore
from wowquery_sql.postgresql import PostgresStore
from wowquery_sql.sqlite import SqliteStore
from wowquery_sql.stored.joins.records import JoiningRecords

PAGE = Path(__file__).parents[2] / "docs/store-matrix.md"
MARK = "<!-- From here on, written by `python -m tests.stores.matrix`. -->\n"
STORES = {
    "SQLite": (SqliteStore, JoiningRecords),
    "PostgreSQL": (PostgresStore, JoiningRecords),
    "MongoDB": (MongoStore, MongoRecords),
    "Elasticsearch, OpenSearch": (SearchStore, SearchRecords),
    "Memory": (MemoryStore, MemoryRecords),
    "DuckDB": (DuckdbStore, None),
}
ROLES = {"logs": "A log", "views": "Snapshots and event records", "tables": "[Datasets](datasets.md)"}
FEATURES = {
    Feature.JOIN: "Events of any aggregate that an owner, a space or a policy lets the caller see",
    Feature.SEARCH: "Full-text search",
}
REFERENCES = "Filters, sorts and groups through a [reference](references.md), and `F.referrers`"


def current_page():
    written, mark, _ = PAGE.read_text(encoding="utf-8").partition(MARK)
    return written + mark + "".join(sections())


def sections():
    roles = [
        [text, *(cell(getattr(store, role) is not getattr(Store, role)) for store, _ in STORES.values())]
        for role, text in ROLES.items()
    ]
    yield section("What a store holds", ["", *STORES], roles)
    declared = {name: records.capabilities for name, (_, records) in STORES.items() if records}
    lacks = {name: capabilities.lacks for name, capabilities in declared.items()}
    lacks["Any dataset"] = DATASETS.lacks
    features = [
        [f"`{feature}`", FEATURES[feature], *(feature_cell(feature, *each) for each in lacks.items())]
        for feature in Feature
    ]
    joins = (cell(capabilities.joins_references) for capabilities in declared.values())
    features.append(["`joins_references`", REFERENCES, *joins, "has no references"])
    yield section("What it answers", ["Capability", "Needed for", *lacks], features)
    reasons = [[name, f"`{feature}`", why] for name, own in lacks.items() for feature, why in own.items()]
    yield section("Why not", ["Store", "Lacks", "Reason"], reasons)


def feature_cell(feature, name, lacks):
    return "has no events" if (feature, name) == (Feature.JOIN, "Any dataset") else cell(feature not in lacks)


def cell(offered):
    return "yes" if offered else "**no**"


def section(title, head, rows):
    lines = "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
    return f"\n## {title}\n\n{lines}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
