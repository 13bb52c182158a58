"""Findings in PyTorch code name its modules and lines, and their fixes work in PyTorch."""

import re
from pathlib import Path

import pytest
import torch
import transformers as hf
from torch import nn

import autograd_lab as al
from autograd_lab import widgets
from autograd_lab.analysis.diagnosis import pytorch_words
from tests.pytorch.fixing import keep_in_float32, modules_in, with_edits
from tests.pytorch.support import ids, randn


class Norm(nn.Module):
    def forward(self, x):
        mean_square = (x * x).mean(-1, keepdim=True)
        return x / torch.sqrt(mean_square + 1e-3)


class Block(nn.Module):
    def __init__(self, gain, norm):
        super().__init__()
        self.norm, self.up, self.down = norm(), nn.Linear(8, 16), nn.Linear(16, 8)
        self.up.weight.data *= gain
        self.down.weight.data *= gain

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Net(nn.Module):
    def __init__(self, gains, norm=lambda: nn.LayerNorm(8)):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList([Block(gain, norm) for gain in gains])
        self.norm, self.head = norm(), nn.Linear(8, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return nn.functional.cross_entropy(self.head(self.norm(x)).float(), ids(len(x)) % 3)


X = randn(16, 8)


def test_a_healthy_model_gets_no_finding_and_pytorchs_random_state_is_kept():
    model = nn.Sequential(nn.Dropout(0.1), Net([1, 1]))
    state = torch.get_rng_state()
    assert not al.diagnose(al.from_torch(model, "float16"), X, loss_scale=1024).findings
    assert torch.equal(torch.get_rng_state(), state)


def test_an_overflow_under_autocast_is_cured_by_the_fewest_modules():
    model = Net([1, 900, 1, 900])
    right = model(X).item()
    (finding,) = al.diagnose(al.from_torch(model, "float16"), X, loss_scale=2**12).findings
    assert (finding.kind, finding.layer) == ("overflow", "blocks.1.down")
    assert (finding.filename, finding.expression[:9]) == (__file__, "self.down")
    assert modules_in(finding.fix) == ["blocks.1.down", "blocks.3.down"]
    assert "torch.bfloat16" in finding.fix
    with torch.autocast("cpu", torch.float16):
        assert not model(X).isfinite()
        keep_in_float32(model, modules_in(finding.fix))
        assert model(X).item() == pytest.approx(right, 0.01)


def test_an_overflow_in_the_users_own_line_is_cured_by_an_edit(monkeypatch):
    model = Net([1, 50], Norm)
    right, code = model(X).item(), Norm.forward.__code__
    model.half()
    (finding,) = al.diagnose(al.from_torch(model), X.half(), loss_scale=2**8).findings
    assert (finding.kind, finding.layer, finding.expression) == ("overflow", "norm", "x * x")
    assert Norm.forward.__code__ is code and model(X.half()).item() != pytest.approx(right, 0.01)
    monkeypatch.setattr(Norm, "forward", with_edits(Norm.forward, finding.edits))
    assert model(X.half()).item() == pytest.approx(right, 0.01)


@pytest.mark.parametrize(("scale", "kind"), [(2**30, "overflow"), (1, "underflow")])
def test_a_wrong_scale_gets_one_with_which_a_grad_scaler_works(scale, kind):
    model = Net([1, 1])
    loss_of = lambda x: model(x) * 1e-5 if kind == "underflow" else model(x)  # noqa: E731
    (finding,) = al.diagnose(al.from_torch(loss_of, "float16"), X, loss_scale=scale).findings
    assert (finding.kind, finding.phase) == (kind, "backward")
    exponent = int(re.search(r"GradScaler\(init_scale=2\*\*(\d+)\)", finding.fix)[1])
    (right,) = torch.autograd.grad(loss_of(X), model.blocks[0].up.weight)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**exponent)
    with torch.autocast("cpu", torch.float16):
        scaler.scale(loss_of(X)).backward()
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    assert (model.blocks[0].up.weight.grad - right).norm() < 0.02 * right.norm()


def with_positions(x):
    positions = torch.arange(len(x)).to(x.dtype)
    waves = torch.sin(0.5 * positions)
    return x + waves


def test_positions_that_bfloat16_blurs_are_lost_precision():
    x = torch.full((1024,), 0.1, dtype=torch.bfloat16)
    (finding,) = al.diagnose(al.from_torch(with_positions), x).findings
    assert finding.kind == "lost_precision"
    edited = with_edits(with_positions, finding.edits)(x)
    assert edited.dtype == x.dtype and (edited - with_positions(x.float())).abs().max() < 0.01


def test_a_cut_path_is_told_in_pytorchs_words():
    model = Net([1])
    step = al.from_torch(lambda x: model.head(model.norm(x).detach()).sum())
    (finding,) = al.diagnose(step, X).findings
    assert finding.kind == "disconnected" and not finding.edits
    assert "`detach` or `no_grad`" in finding.message and "requires_grad_" in finding.fix


@pytest.fixture
def gpt():
    torch.manual_seed(0)
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=2, n_head=2)).eval()
    return al.from_torch(lambda ids: model(ids, labels=ids).loss, autocast="float16")


def test_a_trace_has_an_installed_models_lines_and_no_misnamed_number(gpt):
    with al.trace() as trace:
        gpt(ids(1, 5))
    assert any("self.wte(" in node.source for node in trace.nodes)
    assert trace["transformer.h.1.mlp.c_fc.weight"].grad.shape == (8, 32)
    assert not any("plain number" in note for note in trace.notes)
    assert "lm_head" in trace.to_svg()


def test_the_charts_go_by_module_paths(gpt):
    layers = widgets.GradientFlow(gpt, ids(1, 5)).snapshots[0]["layers"]
    assert [x["name"] for x in layers[:3]] == [
        f"transformer.{x}" for x in ("wte", "wpe", "h.0.ln_1")
    ]
    assert "transformer.h.1.attn.c_proj" in {x.layer for x in al.diagnose(gpt, ids(1, 5)).ranges}


def test_a_head_that_an_installed_model_computes_in_vain_is_no_finding():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = hf.BertModel(hf.BertConfig(vocab_size=50, intermediate_size=8, **sizes)).eval()
    step = al.from_torch(lambda ids: model(ids).last_hidden_state.sin().sum())
    assert not al.diagnose(step, ids(1, 4)).findings


def test_each_of_our_words_that_pytorch_spells_otherwise_is_in_some_advice():
    folder = Path(pytorch_words.__file__).parent
    advice = "".join(x.read_text("utf-8") for x in folder.rglob("*.py") if "pytorch" not in x.name)
    assert not [word for word in pytorch_words._NAMES if word not in advice]


def test_a_new_patchtst_loses_in_bfloat16_the_gradient_that_pytorch_loses():
    """Its attention is still uniform, and averages values whose mean a batch norm has made 0."""
    torch.manual_seed(0)
    x, sizes = torch.randn(2, 32, 1), {"d_model": 16, "ffn_dim": 16, "num_hidden_layers": 1}
    model = hf.PatchTSTForPrediction(hf.PatchTSTConfig(**sizes, prediction_length=4, loss="nll"))
    name = "model.encoder.layers.0.self_attn.out_proj.weight"

    def loss(x):
        return model(x, future_values=x[:, :4]).loss

    (finding,) = al.diagnose(al.from_torch(loss, autocast="bfloat16"), x).findings
    assert finding.kind == "lost_precision" and name in finding.message
    with torch.autocast("cpu", torch.bfloat16):
        narrow = loss(x)
    got, right = (torch.autograd.grad(y, model.get_parameter(name))[0] for y in (narrow, loss(x)))
    assert (got - right).norm() > 5 * right.norm()
