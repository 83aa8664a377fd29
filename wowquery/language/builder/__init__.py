"""`F`, which builds the query tree from Python expressions such as `F.state.total >= 100`.

- `root`: `F` itself, and the builders that take no field.
- `fields`: fields and formulas, with the filters, sorts, groups and metrics that are built on them.
- `references`: `F.refs` and `F.referrers`.
- `metrics`: derived metrics, windows and `having`, from `F.metric_ref`.
- `operators`: Python's arithmetic and comparison operators, which fields and metrics share.
"""

from wowquery.language.builder.root import F

__all__ = ["F"]
