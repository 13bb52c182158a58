"""`engine/narrow.py` names ops by key, so a renamed op would quietly lose its packed path."""

import inspect
import re

from autograd_lab.engine import narrow, widened
from autograd_lab.engine.op import REGISTRY


def test_every_key_that_it_lists_is_an_op():
    compared = re.findall(r'op\.key [=!]= "(\w+)"', inspect.getsource(narrow))
    assert compared
    assert {*narrow.HAND_ON, *narrow._PICK, *narrow._JOIN, *compared} - REGISTRY.keys() == set()


def test_every_op_that_is_quick_to_repeat_exists():
    assert widened._QUICK - REGISTRY.keys() == set()
