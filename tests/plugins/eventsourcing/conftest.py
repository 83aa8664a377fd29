import pytest

from tests.plugins.eventsourcing.shop import Shop, on_postgres, on_sqlite


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def shop(request, tmp_path):
    if request.param == "postgresql":
        environment = on_postgres(request.getfixturevalue("postgres_url"))
    else:
        environment = on_sqlite(tmp_path / "shop.db") if request.param == "sqlite" else {}
    app = Shop(environment)
    yield app
    app.close()


@pytest.fixture
def no_notice(monkeypatch):
    """A fresh start of a followed log does not wait for other processes, which look at every read."""
    for module in ("reimport", "follower"):
        monkeypatch.setattr(f"wowquery.sources.{module}.REIMPORT_DELAY", 0)
