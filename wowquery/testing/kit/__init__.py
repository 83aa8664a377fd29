"""The conformance kit: pytest tests of the answers that every store must give.

`contracts` has the classes that a plugin's tests extend, and `cases` their tests. Those run on a `harness`,
with the models of `specimens`, `orders`, `deals` and `ledger`, the rows of `dataset_rows`, and queries from
`generators`. `tables`, `stored` and `processes` shorten them.
"""

try:
    import hypothesis  # noqa: F401
    import pytest
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"the conformance kit needs {error.name}: install `wowquery[testing]`", name=error.name
    ) from error

pytest.register_assert_rewrite(f"{__name__}.cases")
