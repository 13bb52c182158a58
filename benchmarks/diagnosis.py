"""`diagnose` and `GradientFlow` on a model of distilgpt2's shape: time, and peak memory.

Each row is a process of its own. The weights are random, which changes neither figure much.
"""

from __future__ import annotations

import resource
import subprocess
import sys
import time

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision

TOKENS = 9
SHAPES = {  # Vocabulary, width, blocks.
    "distilgpt2": (50257, 768, 6),
    "a tenth of it": (18000, 240, 5),
}
SMALL = nn.initializers.RandomNormal(stddev=0.02)


class NormByHand(nn.Layer):
    """Its square overflows float16 once an activation passes 256."""

    def call(self, x: al.Tensor) -> al.Tensor:
        centred = x - anp.mean(x, axis=-1, keepdims=True)
        return centred / anp.sqrt(anp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


class Block(nn.Layer):
    def __init__(self, width: int, norm: type[nn.Layer], **options: object) -> None:
        super().__init__(**options)
        self.first_norm, self.second_norm = norm(), norm()
        self.attention = nn.MultiHeadAttention(12, width // 12, kernel_initializer=SMALL)
        self.up = nn.Dense(4 * width, "gelu", kernel_initializer=SMALL)
        self.down = nn.Dense(width, kernel_initializer=SMALL)

    def call(self, x: al.Tensor) -> al.Tensor:
        normed = self.first_norm(x)
        x = x + self.attention(normed, normed, use_causal_mask=True)
        return x + self.down(self.up(self.second_norm(x)))


class Decoder(nn.Model):
    def __init__(self, vocabulary: int, width: int, blocks: int, is_broken: bool) -> None:
        super().__init__()
        norm = NormByHand if is_broken else nn.LayerNormalization
        self.tokens = nn.Embedding(vocabulary, width, embeddings_initializer=SMALL)
        self.places = nn.Embedding(1024, width, embeddings_initializer=SMALL)
        self.blocks = [Block(width, norm, name=f"block_{i}") for i in range(blocks)]
        self.norm = norm()
        # Trained models have a few features that are far larger than the rest.
        self.outlier = np.eye(1, width, dtype="float16") * (300 if is_broken else 0)

    def call(self, ids: al.Tensor) -> al.Tensor:
        x = self.tokens(ids) + self.places(anp.arange(TOKENS)) + self.outlier
        for block in self.blocks:
            x = block(x)
        return self.norm(x) @ self.tokens.embeddings.T.astype("float16")


def measure(tool: str, shape: str, state: str) -> None:
    al.random.seed(0)
    with precision.policy_scope(precision.Policy("mixed_float16", loss_scale=256)):
        model = Decoder(*SHAPES[shape], is_broken=state != "healthy")
    model.compile(optimizers.Adam(), nn.losses.SparseCategoricalCrossentropy(from_logits=True))
    ids = np.random.default_rng(0).integers(SHAPES[shape][0], size=(1, TOKENS + 1))
    batch = ids[:, :-1], ids[:, 1:]
    model(batch[0])
    flow = al.widgets.GradientFlow() if tool == "GradientFlow" else None
    start = time.perf_counter()
    if flow is None:
        outcome = ", ".join(x.kind for x in al.diagnose(model, *batch).findings) or "none"
    else:
        flow.record(model, *batch)
        outcome = ""
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB.
    weights = f"{model.count_params() / 1e6:.1f} million"
    print(f"| `{tool}` | {weights}, {state} | {outcome} | {seconds:.1f} | {peak:.2f} |")


def main() -> None:
    print("| Tool | Weights | Finding | Time, s | Peak of the process, GB |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    cases = ("diagnose", "healthy"), ("diagnose", "overflowing"), ("GradientFlow", "healthy")
    for tool, state in cases:
        for shape in SHAPES:
            subprocess.run([sys.executable, __file__, tool, shape, state], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
