"""The conformance kit: the answers that every store must give."""

try:
    import hypothesis  # noqa: F401
    import pytest
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"the conformance kit needs {error.name}: install `wowquery[testing]`", name=error.name
    ) from error

pytest.register_assert_rewrite(f"{__name__}.cases")
