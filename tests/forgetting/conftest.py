from tests.projections.multi_stream.conftest import memory_url  # noqa: F401
