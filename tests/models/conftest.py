import pytest

import autograd_lab as al
from autograd_lab import data, distribute
from tests.replicas.support import two_replicas


@pytest.fixture(autouse=True)
def seeded():
    al.random.seed(0)


@pytest.fixture(scope="session")
def digits():
    return data.load_digits()


@pytest.fixture(params=[False, True], ids=["compiled", "eager"])
def run_eagerly(request):
    return request.param


@pytest.fixture(params=["alone", "two_replicas"])
def strategy(request):
    """With its scope open."""
    strategy = distribute.get_strategy() if request.param == "alone" else two_replicas()
    with strategy.scope():
        yield strategy
