"""Collects the tests that need Temporal in one file, so that one process runs them, on one server."""

from tests.plugins.temporal.asking import TestAsking, TestScope  # noqa: F401
from tests.plugins.temporal.listing import TestListing  # noqa: F401
from tests.plugins.temporal.transports import TestTransports  # noqa: F401
