"""SmolLM2 in our own layers, with its published bfloat16 weights, against PyTorch."""

import re

import numpy as np
import pytest

import autograd_lab.numpy as anp
from autograd_lab import nn

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def linear(units):
    """With the kernel as PyTorch lays it out: (outputs, inputs)."""
    return nn.EinsumDense("...i,oi->...o", units)


class Block(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.size, self.theta = config.head_dim, config.rope_parameters["rope_theta"]
        self.input_layernorm = nn.RMSNormalization(epsilon=config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNormalization(epsilon=config.rms_norm_eps)
        width, shared = config.hidden_size, config.num_key_value_heads * self.size
        self.q, self.k, self.v, self.o = map(linear, (width, shared, shared, width))
        self.gate, self.up = linear(config.intermediate_size), linear(config.intermediate_size)
        self.down = linear(width)

    def heads(self, x):
        return x.reshape(*x.shape[:2], -1, self.size).swapaxes(1, 2)

    def rotated(self, x):
        angles = np.outer(range(x.shape[2]), self.theta ** -np.arange(0, 1, 2 / self.size))
        (a, b), angles = anp.split(x, 2, -1), angles.astype("float32")
        cos, sin = np.cos(angles), np.sin(angles)
        return anp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    def call(self, x):
        y = self.input_layernorm(x)
        q, k, v = (self.heads(layer(y)) for layer in (self.q, self.k, self.v))
        k, v = (anp.repeat(each, q.shape[1] // k.shape[1], 1) for each in (k, v))
        scores = self.rotated(q) @ self.rotated(k).mT / self.size**0.5
        weights = nn.softmax(anp.where(np.tri(x.shape[1], dtype=bool), scores, -np.inf))
        x = x + self.o((weights @ v).swapaxes(1, 2).reshape(x.shape))
        y = self.post_attention_layernorm(x)
        return x + self.down(nn.activations.silu(self.gate(y)) * self.up(y))


class SmolLM2(nn.Model):
    def __init__(self, config):
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.blocks = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNormalization(epsilon=config.rms_norm_eps)

    def call(self, ids):
        x = self.embed_tokens(ids)
        for block in self.blocks:
            x = block(x)
        return self.norm(x) @ self.embed_tokens.embeddings.T


def our_path(name):
    path = name.removeprefix("model.").replace("layers.", "blocks.")
    path = re.sub(r"(?:self_attn|mlp)\.(\w+)_proj\.weight", r"\1.kernel", path)
    return path.replace("norm.weight", "norm.scale").replace("tokens.weight", "tokens.embeddings")


def test_the_loss_is_pytorchs():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    try:
        path = pytest.importorskip("huggingface_hub").hf_hub_download(NAME, "model.safetensors")
        theirs = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    except OSError as error:
        pytest.skip(f"{NAME} could not be downloaded: {error}")
    ids = np.array([tokenizer("The capital of France is Paris.").input_ids])
    labels = np.where(np.arange(ids.shape[1]) < 3, -100, ids)
    with torch.no_grad():
        expected = theirs(torch.tensor(ids), labels=torch.tensor(labels))

    model = SmolLM2(theirs.config)
    model(ids)
    model.load_weights(path, rename=our_path)
    logits = model(ids)
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    np.testing.assert_allclose(logits, expected.logits.numpy(), atol=1e-3)
    assert loss(labels[:, 1:], logits[:, :-1]).item() == pytest.approx(expected.loss.item(), 1e-4)
