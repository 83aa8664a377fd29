"""The parts of the OpenAPI 3.1 document. Each route describes itself with them, in `wowquery.http.routes`.

- `components`: the builders and the shared parts that routes describe themselves with.
- `record_schemas`: JSON Schemas of a model's records.
"""
