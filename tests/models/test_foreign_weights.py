"""`load_weights` on files that someone else wrote, and the dotted paths to their weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from autograd_lab import nn
from tests.models.support import assert_same_weights, chain, random_array

X = random_array(2, 3)
ARRAYS = {
    "blocks.0.hidden.kernel": random_array(3, 3),
    "blocks.0.hidden.bias": random_array(3),
    "head.kernel": random_array(3, 2),
}


class Net(nn.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Sequential([nn.Dense(3, name="hidden")], name="block")]
        self.head = nn.Dense(2, use_bias=False, name="last")

    def call(self, x):
        return self.head(self.blocks[0](x))


@pytest.fixture
def model():
    model = Net()
    model(X)
    return model


@pytest.fixture
def saved(tmp_path):
    def save(arrays):
        save_file({name: np.array(x, order="C") for name, x in arrays.items()}, tmp_path / "file")
        return tmp_path / "file"

    return save


def by_hand(path, dtype, shape, content):
    header = {"head.kernel": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(content)]}}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content)
    return path


def assert_loaded(model):
    np.testing.assert_equal({k: w.numpy() for k, w in model.named_weights().items()}, ARRAYS)


def test_paths_lead_through_attributes_and_names(model):
    hidden = model.blocks[0].layers[0]
    assert list(model.named_weights()) == list(ARRAYS)
    assert list(model.named_weights().values()) == model.weights
    for path in "blocks.0.hidden", "block.hidden", "blocks/0/layers/0":
        assert model.get_layer(path) is hidden
    with pytest.raises(ValueError, match=r"no layer 'block\.missing'"):
        model.get_layer("block.missing")
    lines = []
    model.summary(lines.append, expand_nested=True)
    rows = [line.split()[:4] for line in lines[0].splitlines()[3:-2]]
    assert [row[0] for row in rows] == ["blocks.0", "blocks.0.hidden", "head"]
    assert rows[1][1:] == ["Dense", "(None,", "3)"]


def test_namesakes_go_by_their_places():
    model = nn.Sequential([nn.Input((1,)), *(nn.Dense(1, None, False, name="same") for _ in "ab")])
    assert list(model.named_weights()) == ["layers.0.kernel", "layers.1.kernel"]
    with pytest.raises(ValueError, match="several places"):
        nn.Sequential([model]).get_layer(f"{model.name}.same")


@pytest.mark.parametrize("as_function", [False, True])
def test_renaming_dropping_and_converting(model, saved, as_function):
    kernel, bias, head = ARRAYS.values()
    path = saved({"fc.weight": kernel.T, "fc.bias": bias, "head.kernel": head, "mask": X > 0})
    names = {"fc.weight": "block.hidden.kernel", "fc.bias": "blocks/0/layers/0/bias", "mask": None}
    model.load_weights(
        path,
        rename=(lambda name: names.get(name, name)) if as_function else names,
        convert=lambda name, array: array.T if name.endswith("weight") else array,
    )
    assert_loaded(model)


def test_our_own_file_still_loads_after_another_program_rewrote_it(model, saved, tmp_path):
    other = Net()
    other(X)
    other.save_weights(tmp_path / "ours")
    model.load_weights(saved(load_file(tmp_path / "ours")))
    assert_same_weights(model, other)


@pytest.mark.parametrize(
    "dtype, content",
    [
        ("BF16", "c03f 00c0"),
        ("F16", "003e 00c0"),
        ("F8_E4M3", "3c c0"),
        ("F8_E5M2", "3e c0"),
        ("F64", "000000000000f83f 00000000000000c0"),
    ],
)
@pytest.mark.parametrize("policy", ["float32", "bfloat16"])
def test_each_float_is_read_from_its_bits(tmp_path, dtype, content, policy):
    model = chain(nn.Dense(2, use_bias=False, name="head", dtype=policy))
    model.load_weights(by_hand(tmp_path / "file", dtype, [1, 2], bytes.fromhex(content)))
    assert (model.weights[0].tolist(), model.weights[0].dtype) == ([[1.5, -2]], policy)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"head.kernel": None}, r"Missing from the file:\s+'head.kernel', of shape \(3, 2\)"),
        ({"head.scale": X}, r"no place in the model:\s+'head.scale'"),
        ({"head.kernel": X}, r"'head.kernel' has shape \(3, 2\).*\(2, 3\), its transpose"),
        ({"head.kernel": np.ones((3, 2), "int8")}, "is float32, but the file holds int8"),
        ({"head.kernel": np.full((3, 2), -1e300)}, "cannot hold the file's -1e\\+300"),
        ({"last.kernel": np.zeros((3, 2))}, "last.kernel.* other values by 'head.kernel'"),
    ],
)
def test_a_fault_is_named_and_nothing_is_loaded_unless_asked(model, saved, change, message):
    path = saved({name: x for name, x in (ARRAYS | change).items() if x is not None})
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        model.load_weights(path)
    np.testing.assert_equal(model.get_weights(), before)
    with pytest.warns(UserWarning, match=message):
        model.load_weights(path, skip_mismatch=True)
    kernel, bias, head = ARRAYS.values()
    head = head if "head.scale" in change else before[2]
    np.testing.assert_equal(model.get_weights(), [kernel, bias, head])


def test_a_tied_weight_may_be_in_the_file_twice(model, saved):
    model.load_weights(saved(ARRAYS | {"last.kernel": ARRAYS["head.kernel"]}))
    assert_loaded(model)


def test_a_damaged_file_is_refused(model, saved, tmp_path):
    path, before = saved(ARRAYS), model.get_weights()
    whole = path.read_bytes()
    for content, message in [
        *((whole[:size], "cut short") for size in range(1, len(whole), 23)),
        (whole + b"\n", "damaged"),
        (whole.replace(b"[3,3]", b"[9,3]"), "damaged"),
        (whole.replace(b"F32", b"F31"), "damaged"),
        (whole.replace(b'"shape"', b"'shape'"), "damaged"),
        (b"\xff" * 8 + whole[8:], "cut short"),
        (json.dumps({"metadata": {}, "weight_map": {}}).encode(), "If it lists shards"),
        (b"PK\x03\x04" + bytes(40), "not a safetensors file: it is a zip archive"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
            model.load_weights(path)
    with pytest.raises(ValueError, match="C64"):
        model.load_weights(by_hand(path, "C64", [1], bytes(8)))
    np.testing.assert_equal(model.get_weights(), before)


def test_shards_load_as_one_file_or_not_at_all(model, tmp_path):
    shard_of = {name: f"{place}.safetensors" for place, name in enumerate(ARRAYS)}
    paths = [tmp_path / shard for shard in shard_of.values()]
    for name, path in zip(ARRAYS, paths, strict=True):
        save_file({name: ARRAYS[name]}, path)
    index, before = tmp_path / "model.safetensors.index.json", model.get_weights()
    for listed, message in [
        (paths[:2], "Missing from the file:\n    'head.kernel'"),
        (paths + paths[:1], "in an earlier shard too"),
        ({"weight_map": shard_of | {"gone": "0.safetensors"}}, "lists 'gone', which 0.safe"),
        ({"weight_map": {"x": "../0.safetensors"}}, "not the name of a file beside it"),
        ({}, "must be JSON with a"),
    ]:
        index.write_text(json.dumps(listed, default=str))
        with pytest.raises(ValueError, match=message):
            model.load_weights(listed if isinstance(listed, list) else index)
    np.testing.assert_equal(model.get_weights(), before)
    index.write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))
    for checkpoint in index, paths:
        model.set_weights(before)
        model.load_weights(checkpoint)
        assert_loaded(model)


def test_the_columns_of_training_are_checked_until_all_its_weights_are_gone(model, saved):
    table = pytest.importorskip("pandas").DataFrame(X, columns=list("abc"))
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(table, X[:, :2], verbose=0)
    with pytest.warns(UserWarning, match="Loaded 1 of the 3"):
        model.load_weights(saved({"head.kernel": ARRAYS["head.kernel"]}), skip_mismatch=True)
    with pytest.raises(ValueError, match="columns"):
        model(table[list("cba")])
    model.load_weights(saved(ARRAYS))
    np.testing.assert_array_equal(model(table[list("cba")]), model(X[:, ::-1]))


@pytest.mark.parametrize(
    ("dtype", "given", "stored", "words"),
    [
        ("float32", [np.nan, -np.inf, 1], [np.nan, -np.inf, 1], "2 NaN or inf in the file"),
        ("float32", [1e-60, 0, 1], [0, 0, 1], "1 flushed to 0, too small for float32"),
        ("float16", [1e-9, -2e-8, 2**-24], [0, 0, 2**-24], "2 flushed to 0"),
        ("float4_e2m1fn", [100, 6.5, 0.1], [6, 6, 0], "1 flushed to 0.* and 1 too large"),
    ],
)
def test_values_outside_a_weights_range_are_loaded_and_named(saved, dtype, given, stored, words):
    model = nn.Sequential([nn.Dense(3, use_bias=False, dtype=dtype, name="head")])
    model(np.ones((1, 1), "f"))
    with pytest.warns(UserWarning, match=f"'head.kernel', of 3 values: {words}"):
        model.load_weights(saved({"head.kernel": np.float64([given])}))
    np.testing.assert_array_equal(model.weights[0].numpy(), [stored])
