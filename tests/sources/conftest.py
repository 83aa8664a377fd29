import secrets

import pytest

from tests.planes import settings_with
from tests.sources.lists import NO_POLLS
from wowquery import QueryPlane


@pytest.fixture(params=["memory", "sqlite", "copy", pytest.param("postgresql", marks=pytest.mark.server)])
def planes(request, tmp_path):
    """Makes planes that share their stores."""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_url")
    else:
        url = (
            f"sqlite:///{tmp_path}/log.db" if request.param == "sqlite" else f"memory://{secrets.token_hex()}"
        )

    def plane(model, query=NO_POLLS, **wow):
        stores = {"main": {"url": url}}
        if request.param == "copy":
            stores["copy"] = {"url": f"sqlite:///{tmp_path}/copy.db"}
            places = {"snapshot": {"store": "copy"}, "events": {"store": "copy"}}
            wow["aggregates"] = {model.name: {"query": places}}
        return QueryPlane([model], settings=settings_with(stores=stores, query=query, **wow))

    return plane
