import pytest

from tests.replicas.support import Mode, two_replicas


@pytest.fixture
def strategy():
    """Two replicas, with their scope open."""
    with two_replicas().scope() as strategy:
        yield strategy


@pytest.fixture(params=Mode.NAMES)
def mode(request):
    """Each way to run a step, with its strategy's scope open."""
    mode = Mode(request.param)
    with mode.strategy.scope():
        yield mode
