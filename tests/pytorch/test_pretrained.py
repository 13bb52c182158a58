"""Real models, downloaded by name."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import autograd_lab as al
from tests.pytorch import pretrained
from tests.pytorch.fixing import keep_in_float32, modules_in, with_edits
from tests.pytorch.pretrained import language_model, loaded, with_norms
from tests.pytorch.support import assert_matches, ids, randn

pytestmark = pytest.mark.slow

GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
WO = "encoder.block.{}.layer.1.DenseReluDense.wo"


@pytest.mark.parametrize("name", [GPT2, SMOL, "google-t5/t5-small"])
def test_a_language_models_gradients_are_pytorchs(name):
    model, loss_of, data = language_model(name)
    assert_matches(model, loss_of, *data)


def test_distilberts_gradients_are_pytorchs():
    model = loaded("AutoModelForMaskedLM", "distilbert/distilbert-base-uncased")
    assert_matches(model, lambda m, x: m(x, labels=x).loss, ids(2, 9, below=9000))


def test_vits_gradients_are_pytorchs():
    model = loaded("AutoModelForImageClassification", "google/vit-base-patch16-224")
    assert_matches(model, lambda m, x: m(x, labels=ids(1)).loss, randn(1, 3, 224, 224))


def convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, outputs // inputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*convolution(inputs, outputs, 1, 2) * (outputs > inputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def test_resnet18s_gradients_are_pytorchs():
    model = nn.Sequential()
    model.conv1, model.bn1 = convolution(3, 64, 7, 2)
    model.pool = nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    for i, width in enumerate([64, 128, 256, 512], 1):
        stage = nn.Sequential(Residual(max(width // 2, 64), width), Residual(width, width))
        model.add_module(f"layer{i}", stage)
    model.mean = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.fc = nn.Linear(512, 1000)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    loss_of = lambda m, x: nn.functional.cross_entropy(m(x), ids(2))  # noqa: E731
    assert_matches(model.eval(), loss_of, randn(2, 3, 96, 96))


def diagnosed(model, loss_of, data, autocast=None, **options):
    step = al.from_torch(lambda *data: loss_of(model, *data), autocast)
    return al.diagnose(step, *data, **options)


@pytest.mark.parametrize(
    ("size", "is_half", "block", "right"),
    [("small", False, 6, 0.605), ("base", False, 1, 0.553), ("base", True, 1, 0.553)],
)
def test_flan_t5_overflows_in_a_module_that_float32_cures(size, is_half, block, right):
    model, loss_of, data = language_model(f"google/flan-t5-{size}")
    model = model.half() if is_half else model
    (finding,) = diagnosed(model, loss_of, data, None if is_half else "float16").findings
    assert (finding.kind, finding.layer) == ("overflow", WO.format(block))
    with torch.no_grad(), torch.autocast("cpu", torch.float16, enabled=not is_half):
        assert loss_of(model, *data).item() != pytest.approx(right, abs=0.1)
        keep_in_float32(model, modules_in(finding.fix))
        assert loss_of(model, *data).item() == pytest.approx(right, abs=0.01)


@pytest.mark.parametrize(
    ("name", "norm", "layer", "right"),
    [
        (SMOL, pretrained.rms_norm_in_own_dtype, "model.layers.3.input_layernorm", 2.732),
        (GPT2, pretrained.layer_norm_written_out, "transformer.h.2.ln_1", 5.01),
    ],
)
def test_a_norm_in_float16_overflows_in_a_line_that_an_edit_cures(name, norm, layer, right):
    model, loss_of, data = language_model(name)
    (finding,) = diagnosed(with_norms(model.half(), norm), loss_of, data).findings
    assert (finding.kind, finding.layer, finding.filename) == (
        "overflow",
        layer,
        pretrained.__file__,
    )
    with torch.no_grad():
        loss = loss_of(with_norms(model, with_edits(norm, finding.edits)), *data)
    assert loss.item() == pytest.approx(right, abs=0.02)


def test_the_highest_safe_scale_is_the_highest_at_which_pytorchs_gradients_are_finite():
    model, loss_of, data = language_model(GPT2)
    report = diagnosed(model, loss_of, data, "float16", loss_scale=2**16)
    (finding,) = report.findings
    assert (finding.kind, finding.phase, finding.layer) == ("overflow", "backward", "lm_head")
    assert "GradScaler" in finding.fix

    def is_finite_at(scale):
        with torch.autocast("cpu", torch.float16):
            gradients = torch.autograd.grad(loss_of(model, *data) * scale, model.parameters())
        return all(g.isfinite().all() for g in gradients)

    assert is_finite_at(report.safe_scales[1]) and not is_finite_at(2 * report.safe_scales[1])


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", SMOL, GPT2, "openai-community/gpt2", "google/flan-t5-small"]
)
def test_a_healthy_model_in_half_precision_gets_no_finding(name):
    assert not diagnosed(*language_model(name, torch.float16)).findings


def test_pytorchs_own_rounding_is_no_reason_to_refuse():
    model, loss_of, (tokens, _) = language_model(GPT2)
    tokens = tokens.repeat(1, 18)
    loss = al.from_torch(lambda x: loss_of(model, x, x))(tokens)
    assert loss.item() == pytest.approx(loss_of(model, tokens, tokens).item(), 1e-3)
