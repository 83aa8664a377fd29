import secrets

import pytest


@pytest.fixture
def memory_url():
    return f"memory://{secrets.token_hex()}"
