"""Spans, metrics and the slow-query log. Loaded with the container, not by `import wowquery`."""
