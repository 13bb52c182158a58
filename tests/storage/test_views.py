"""Traces, reports and widgets show a packed value as they show any other."""

import math

import pytest

from tests.storage.support import packing_from
from tests.storage.views import VIEWS


@pytest.mark.parametrize("name", VIEWS)
def test_packing_changes_no_view(name):
    def shown(least):
        with packing_from(least):
            return VIEWS[name]()

    assert shown(1) == shown(math.inf)
