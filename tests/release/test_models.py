"""Models that a release saved predict what they did, and their training goes on as it did."""

import json

import numpy as np
import pytest

from autograd_lab import nn
from tests.release import models
from tests.release.surface import RELEASES

# Another processor sums in another order, which can move a narrow float to its neighbour.
TOLERANCES = {"mixed_float16": 2e-3, "sequence_bfloat16": 2e-2, "mixed_float8": 2e-2}


@pytest.mark.parametrize("make", models.DATA, ids=lambda make: make.__name__)
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_model_predicts_and_trains_as_it_did(release, make):
    name = make.__name__
    expected = json.loads((release / "models.json").read_text(encoding="utf-8"))[name]
    model = nn.load_model(release / f"{name}.safetensors", models.CUSTOM_OBJECTS)
    found = models.measure(model, *models.DATA[make])
    for key in "predictions", "losses":
        values = expected.pop(key)
        tolerance = TOLERANCES.get(name, 1e-4) * np.abs(values).max()
        np.testing.assert_allclose(found.pop(key), values, rtol=0, atol=tolerance, err_msg=key)
    assert found == expected
