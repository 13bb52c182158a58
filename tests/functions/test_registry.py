"""What every op owes the engine, found through the registry so that a new op cannot be missed."""

import inspect

import pytest

import autograd_lab as al
from autograd_lab.engine import bind
from autograd_lab.engine.op import REGISTRY
from autograd_lab.transforms.batching import batch_by_looping, batching_rule
from tests.functions.test_table import assert_close

for package in "nn", "optimizers", "precision", "distribute", "testing":
    getattr(al, package)  # Loading a package registers its ops.

OPS = dict(REGISTRY)
every_op = pytest.mark.parametrize("op", OPS.values(), ids=list(OPS))


@every_op
def test_it_has_a_batching_rule(op):
    assert batching_rule(op) is not batch_by_looping


@every_op
def test_it_has_rules_or_a_joint_rule_but_not_both(op):
    assert not (op.rules and op.joint_rule)


@every_op
def test_its_rules_name_their_inputs_one_by_one(op):
    """The tape reads those names to learn which values to keep."""
    for rule in filter(None, op.rules):
        kinds = [parameter.kind for parameter in inspect.signature(rule).parameters.values()]
        assert kinds[: 2 + len(op.rules)].count(inspect.Parameter.POSITIONAL_OR_KEYWORD) == (
            2 + len(op.rules)
        )


TESTED_ELSEWHERE = {
    *("normal", "uniform"),  # In test_random.py.
    "take_laid_out",  # In test_taking.py.
    "spare_vectors",  # In test_linalg.py.
    *("read_value", "stand_in", "all_examples", "callback"),  # With the transforms that use them.
}


def test_the_table_reaches_every_op(calls_in_the_table):
    """Other packages test their own ops. Ours are those whose code is all in `ops` and `engine`."""

    def is_ours(op):
        parts = [op.kernel, op.result, op.joint_rule and op.joint_rule.function, *op.rules]
        homes = {getattr(part, "__module__", None) or "" for part in parts}
        homes = {home for home in homes if home.startswith("autograd_lab.")}
        return homes and all(
            home.startswith(("autograd_lab.ops", "autograd_lab.engine")) for home in homes
        )

    missed = {key for key, op in OPS.items() if is_ours(op) and op not in calls_in_the_table}
    assert missed - TESTED_ELSEWHERE == set()


def test_an_expansion_computes_what_its_kernel_does(calls_in_the_table):
    expanded = [op for op in calls_in_the_table if op.expand is not None]
    assert expanded
    for op in expanded:
        for inputs, params in calls_in_the_table[op][:40]:
            assert_close([op.expand(*inputs, **params)], [bind(op, *inputs, **params)])
