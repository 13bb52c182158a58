"""Traces, reports, widgets and files show a GPU's values as they show the processor's."""

import re

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.base.tree import map_leaves
from tests.diagnosis.programs import BROKEN, HEALTHY
from tests.diagnosis.test_programs import marked_line
from tests.storage.views import VIEWS


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_the_processors(gpu, name):
    def shown(device):
        with al.device(device):
            return VIEWS[name]()

    def without_the_device(x):
        return re.sub(", device=[^,)]+|&emsp;on gpu:0", "", x) if isinstance(x, str) else x

    assert map_leaves(without_the_device, shown("gpu")) == shown("cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "kind", "phase", "op"), BROKEN, ids=[row[0].__name__ for row in BROKEN]
)
def test_a_broken_program_gets_its_kind_and_its_line(gpu, program, kind, phase, op):
    with al.device("gpu"):
        f, args, options = program()
        (finding,) = al.diagnose(f, *args, **options).findings
    assert (finding.kind, finding.phase, finding.op) == (kind, phase, op)
    assert (finding.lineno, finding.source) == marked_line(program)


@pytest.mark.slow
@pytest.mark.parametrize("program", HEALTHY, ids=lambda program: program.__name__)
def test_a_healthy_program_gets_no_finding(gpu, program):
    with al.device("gpu"):
        f, args, options = program()
        assert not al.diagnose(f, *args, **options).findings


class Shift(nn.Layer):
    """Holds a narrow Variable, and a Tensor that is no weight."""

    def __init__(self, offset, **options):
        super().__init__(**options)
        self.offset = offset
        self.gain = al.Variable([0.1, 3.0], "bfloat16")

    def call(self, x):
        return x * self.gain.astype(x.dtype) + self.offset


def test_a_layers_own_tensors_are_saved_from_a_gpu(gpu, tmp_path):
    with al.device("gpu"):
        model = nn.Sequential([nn.Input((2,)), Shift(al.constant([1.0, 2.0]))])
    model.save(tmp_path / "model.safetensors")
    loaded = nn.load_model(tmp_path / "model.safetensors", custom_objects={"Shift": Shift})
    np.testing.assert_array_equal(loaded(np.ones((1, 2), "float32")), [[1 + 205 / 2048, 5]])
