import pytest

from wowquery.gateway import column_routing


@pytest.fixture(autouse=True)
def patient_queries(monkeypatch):
    """On a busy machine too, a query waits for the copy rather than going to the serving store."""
    monkeypatch.setattr(column_routing, "LONGEST_WAIT", 60)
