import pytest

from tests.handlers.shop import Gate, new_orders


@pytest.fixture
def orders():
    return new_orders()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()
