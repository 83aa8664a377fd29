"""Spans, metrics and the slow-query log. Loaded with the container, not by `import wowquery`.

- `observer`: times each read and write.
- `gauges`: the metrics that are read off the open planes, such as lag.
- `query_shape`: writes a query without its values, for spans and the log.
"""
