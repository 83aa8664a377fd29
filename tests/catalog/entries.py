"""Writes entries, and runs them."""

import json
from pathlib import Path

DIRECTORY = Path("config/wow/catalog")


def save(id, query, catalog="sales", model="shop.order", **keys):
    """Beneath the working directory, where the default settings look."""
    file = DIRECTORY / catalog / f"{id}.toml"
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"model": model, **keys}.items()]
    text = query if isinstance(query, str) else json.dumps(query, indent=1)
    file.write_text("\n".join([*lines, f"query = '''\n{text}\n'''\n"]))
    return file


def where(field, op="eq", **members):
    return {"filter": {"op": op, "field": field, **(members or {"value": "{{v}}"})}}


def appending(name, body=None, **members):
    return {"append": {"id": "{{id}}", "events": [{"name": name, "body": body or {}}], **members}}


async def results(task, entities=None):
    return await task.run(entities)


async def ran(reader, query, entities=None, **keys):
    save("it", query, **keys)
    kind = "update" if keys.get("type") == "update" else "read"
    return await results(await reader.catalog.bind("sales", "it", kind=kind), entities)


def ids(rows):
    return [row["aggregateId"] for row in rows]
