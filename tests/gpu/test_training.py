"""`fit`, loss scales, saving, replicas and the analyses, with the model on a GPU."""

import pickle

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import distribute, nn, optimizers
from autograd_lab.compiler.cuda.compilation import Compilation
from autograd_lab.course.timing import time_elementwise
from autograd_lab.engine.placement import GPUS
from tests.native.support import assert_same
from tests.precision.test_recipes import classifier as classifier_under
from tests.storage.test_widened import gradients, stack

X = np.random.default_rng(0).standard_normal((64, 6)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
DEVICES_SEEN = set()


def model_on(device, policy="float32", optimizer=lambda: "adam"):
    al.random.seed(0)
    with al.device(device):
        layers = [nn.Dense(16, "tanh", dtype=policy), nn.Dropout(0.1), nn.Dense(3, dtype=policy)]
        model = nn.Sequential([nn.Input((6,)), *layers])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer(), loss, ["accuracy"])
    return model


def fitted(model, y=Y, **options):
    return model.fit(X, y, **{"batch_size": 8, "epochs": 2, "verbose": 0} | options).history


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16", "mixed_float8"])
def test_fit_gives_the_processors_losses_and_leaves_its_state_on_the_gpu(gpu, policy):
    expected = fitted(model_on("cpu", policy))["loss"]
    model = model_on("gpu", policy)
    assert fitted(model)["loss"] == pytest.approx(expected, 1e-5 if policy == "float32" else 1e-2)
    slots = [v for v in model.optimizer.variables if "/" in v.name]
    assert len(slots) >= 8 and {v.device for v in model.weights + slots} == {"gpu:0"}
    assert model.predict(X, verbose=0).shape == (64, 3)


def test_weights_that_are_made_later_go_to_the_device_of_their_layer(gpu):
    with al.device("gpu"):
        model = nn.Sequential([nn.Dense(4), nn.Dense(1)])
    model.compile("adam", "mse")
    fitted(model, epochs=1)
    model.layers[0].enable_lora(2)
    assert len(model.weights) == 6 and {x.device for x in model.weights} == {"gpu:0"}


@pytest.mark.parametrize("home", ["cpu", "gpu:1"])
@pytest.mark.parametrize("run", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_a_layers_own_device_counts_for_more_than_its_first_inputs(twins, home, run):
    with al.device(home):
        layer = nn.Dense(2)
    run(layer)(al.constant(X).to("gpu:0"))
    assert {x.device for x in layer.weights} == {home}


def test_an_unbuilt_layer_from_a_gpu_can_be_unpickled_without_one(gpu, monkeypatch):
    with al.device("gpu"):
        saved = pickle.dumps(nn.Dense(4))
    monkeypatch.delitem(GPUS, "gpu:0")
    assert pickle.loads(saved)(X).device == "cpu"


class Spy(nn.Layer):
    def call(self, x):
        DEVICES_SEEN.add(x.device)
        return x.to(x.device)


def test_fit_after_the_block_still_uses_every_gpu(twins):
    with distribute.MirroredStrategy(2).scope():
        (built_here := nn.Dense(6))(X)
        with al.device("gpu"):
            model = nn.Sequential([built_here, Spy(), nn.Dense(1)])
            model.compile("sgd", "mse")
    DEVICES_SEEN.clear()  # The trial of the shapes adds "cpu".
    fitted(model, batch_size=32, epochs=1)
    assert {"gpu:0", "gpu:1"} <= DEVICES_SEEN


def test_a_pytorch_models_variables_stay_on_the_gpu_when_it_loads_weights(gpu):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(6, 1, bias=False)
    with al.device("gpu"):
        f = al.from_torch(model)
        f(X)
    model.load_state_dict({"weight": torch.ones(1, 6)})
    y = f(X)
    assert y.device == "gpu:0"
    assert_same(y, X.sum(1, keepdims=True), 1e-6)


def test_the_lessons_race_ends_where_the_memory_does(twins, monkeypatch):
    GPUS["gpu:0"].memory.release()
    monkeypatch.setattr(twins[0], "capacity", twins[0].used + 3 * 2**19)
    timings = time_elementwise(lambda a, b, c: a * b + c, "gpu")
    assert timings.sizes[:3] == [1024, 4096, 16384] and timings.sizes[-1] < 2**18
    assert {len(x) for x in timings.seconds.values()} == {len(timings.sizes)}


def test_a_compiled_step_keeps_only_the_narrow_input_of_a_normalization(gpu):
    def workspace(policy):
        model, x = stack(policy, [lambda: nn.Dense(64), nn.LayerNormalization], 16, (512, 64))
        step = al.jit(lambda x: gradients(model, x))
        assert_same(step(x.to("gpu")), step(x), 1e-3 if policy == "float32" else 5e-2)
        return Compilation(step.inspect(x).traced).workspace

    assert workspace("mixed_float16") < 0.5 * workspace("float32")


def test_the_loss_scale_skips_the_steps_that_overflow(gpu):
    def run(device):
        def scaled():
            return optimizers.LossScaleOptimizer(optimizers.Adam(), initial_scale=2.0**22)

        model = model_on(device, "mixed_float16", scaled)
        fitted(model)
        history = [(x.scale, x.outcome) for x in model.optimizer.loss_scale.history]
        return model.optimizer.iterations.item(), history

    (steps, scales), (expected_steps, expected_scales) = run("gpu"), run("cpu")
    assert 0 < steps == expected_steps < 16
    assert scales == expected_scales


@pytest.mark.parametrize("home", ["gpu", "cpu"])
def test_fit_reads_nothing_back_between_steps(twins, home):
    model, waits = model_on(home, "mixed_float16"), []
    with al.device("gpu"):
        fitted(model)
        for steps in 8, 40:
            before = twins[0].waits
            fitted(model, epochs=1, steps_per_epoch=steps, shuffle=False)
            waits.append(twins[0].waits - before)
    assert waits[0] == waits[1]


def test_a_stray_label_leaves_the_model_at_the_step_before_it(gpu):
    def run(device):
        model = model_on(device)
        with pytest.raises(ValueError, match="label 7"):
            fitted(model, np.where(np.arange(64) == 30, 7, Y), shuffle=False)
        return model.optimizer.iterations.item(), model.get_weights()

    (steps, weights), (_, expected) = run("gpu"), run("cpu")
    assert steps == 3
    assert_same(weights, expected, 1e-5)


def test_a_model_saved_from_a_gpu_loads_on_either_device(gpu, tmp_path):
    model = model_on("gpu", "mixed_float16")
    fitted(model)
    model.save(tmp_path / "model.safetensors")
    for device in "cpu", "gpu:0":
        with al.device(device):
            loaded = nn.load_model(tmp_path / "model.safetensors")
        assert {v.device for v in loaded.weights} == {device}
        assert_same(loaded.get_weights(), model.get_weights())
    assert fitted(loaded) == fitted(model)


def test_each_replica_gets_its_own_gpu(twins):
    def run(device):
        strategy = distribute.MirroredStrategy(3)
        with al.device(device), strategy.scope():
            model = model_on(device)
            places = strategy.local_results(strategy.run(lambda: al.constant(1.0).device))
            return places, fitted(model, batch_size=32)["loss"]

    (places, losses), (at_home, expected) = run("gpu:1"), run("cpu")
    assert (places, at_home) == (("gpu:1", "gpu:0", "gpu:1"), ("cpu",) * 3)
    assert losses == pytest.approx(expected, 1e-5)


def test_a_trace_and_a_diagnosis_say_what_they_say_on_the_processor(gpu):
    def loss(w):
        return anp.exp((w * w).astype("float16")).astype("float32").sum()

    def run(device):
        with al.device(device):
            w = al.constant([1.0, 2.0, 4.0])
        with al.trace() as trace:
            al.grad(loss)(w)
        return trace.to_svg(), str(al.diagnose(loss, w))

    there, here = run("gpu"), run("cpu")
    assert there == here and "verflow" in there[1]


def test_the_monitor_sees_the_same_gradients(gpu):
    from autograd_lab.widgets import TrainingMonitor

    def run(device):
        monitor = TrainingMonitor()
        fitted(model_on(device, "mixed_float16"), callbacks=[monitor])
        return monitor

    assert str(run("gpu")) == str(run("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["mixed_float8_delayed", "mixed_mxfp8", "mixed_nvfp4"])
def test_a_recipe_trains_as_on_the_processor(gpu, policy):
    def losses(device):
        with al.device(device):
            model = classifier_under(policy)
            return model.fit(x[:96], y[:96], epochs=3, verbose=0).history["loss"]

    x, y = al.data.load_digits()[0]
    assert losses("gpu:0") == pytest.approx(losses("cpu"), rel=0.01)


def test_emulated_tensor_cores_give_the_same_bits_for_tensors_on_a_gpu(gpu):
    x = al.constant(X, "float16")
    f = al.jit(lambda x: al.precision.tensor_core_matmul(x.T, x) * 2)
    np.testing.assert_array_equal(f(x.to("gpu")), f(x))
