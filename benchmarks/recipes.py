"""What the 8-bit and 4-bit recipes cost in a compiled `fit`, and the accuracy that they reach."""

import time

from common import figure, print_table

import autograd_lab as al
from autograd_lab import data, nn, optimizers, precision

POLICIES = [
    "float32",
    "mixed_bfloat16",
    "mixed_float8",
    "mixed_float8_delayed",
    "mixed_float8_blockwise",
    "mixed_mxfp8",
    "mixed_nvfp4",
]
WIDTH, EPOCHS, SEEDS = 128, 30, range(3)
TRAINING, TEST = data.load_digits()


def classifier(policy: str, seed: int) -> nn.Model:
    al.random.seed(seed)
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(WIDTH, "relu"), nn.Dense(WIDTH, "relu"), nn.Dense(10)])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizers.Adam(3e-3), loss, ["accuracy"])
    return model


def seconds_per_epoch(model: nn.Model, epochs: int = 5) -> float:
    start = time.process_time()
    model.fit(*TRAINING, epochs=epochs, verbose=0)
    return (time.process_time() - start) / epochs


def main() -> None:
    models, accuracies = {}, {policy: [] for policy in POLICIES}
    for policy in POLICIES:
        for seed in SEEDS:
            model = models[policy] = classifier(policy, seed)
            model.fit(*TRAINING, epochs=EPOCHS, verbose=0)
            accuracies[policy].append(f"{model.evaluate(*TEST, verbose=0)[1]:.1%}")
    # In turns, so that a busy spell does not fall on one policy.
    rounds = [[seconds_per_epoch(model) for model in models.values()] for _ in range(7)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    print_table(
        ["Policy", "Test accuracy, three seeds", "ms an epoch", "Times float32's"],
        [
            [f"`{name}`", ", ".join(accuracies[name]), figure(1e3 * took), figure(took / best[0])]
            for name, took in zip(POLICIES, best, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
