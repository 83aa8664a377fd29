"""Builds the OpenAPI 3.1 document. Each route's own part is beside its handler, in `wowquery.http.routes`.

- `document`: puts the document together.
- `components`: the builders and the shared parts that routes describe themselves with.
- `record_schemas`: JSON Schemas of a model's records.
"""
