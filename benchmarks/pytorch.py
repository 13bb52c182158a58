"""distilgpt2 through `from_torch`: a step beside eager PyTorch's, and what `diagnose` takes.

It downloads the model. Each row is a process of its own.
"""

from __future__ import annotations

import resource
from typing import Any

from common import best_seconds, figure, in_own_process, print_table, seconds, serve

LENGTHS = 7, 128
RUNS = {  # The options of from_torch, and of diagnose.
    "float32": ({}, {}),
    "float16 autocast": ({"autocast": "float16"}, {"loss_scale": 2**8}),
    "float16 autocast, loss scale 2¹⁶": ({"autocast": "float16"}, {"loss_scale": 2**16}),
}


def measure(what: str, length: str) -> Any:
    import transformers

    import autograd_lab as al

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = "The capital of France is Paris. " + str(transformers.GPT2Config.__doc__)
    ids = tokenizer(text, return_tensors="pt").input_ids[:, : int(length)]
    precision, options = RUNS.get(what, ({}, {}))
    step = al.from_torch(lambda ids: model(ids, labels=ids).loss, **precision)

    def in_pytorch() -> None:
        model.zero_grad()
        model(ids, labels=ids).loss.backward()

    def through_the_bridge() -> None:
        with al.GradientTape() as tape:
            loss = step(ids)
        tape.gradient(loss, step.variables)

    if what in ("pytorch", "bridge"):
        work = in_pytorch if what == "pytorch" else through_the_bridge
        return seconds(work), best_seconds(work, budget=5)
    reports: list[Any] = []
    taken = seconds(lambda: reports.append(al.diagnose(step, ids, **options)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB.
    return ", ".join(x.kind for x in reports[0].findings) or "none", taken, peak


def main() -> None:
    rows = []
    for length in map(str, LENGTHS):
        (_, theirs), (first, ours) = (
            in_own_process(__file__, system, length) for system in ("pytorch", "bridge")
        )
        times = [figure(1000 * x) for x in (theirs, ours)]
        rows.append([length, *times, f"{ours / theirs:.2f}", figure(first)])
    heads = ["Tokens", "PyTorch, ms", "`from_torch`, ms", "Ratio", "First call and its check, s"]
    print_table(heads, rows)
    rows = []
    for what, length in [*[(x, LENGTHS[0]) for x in RUNS], ("float16 autocast", LENGTHS[1])]:
        finding, taken, peak = in_own_process(__file__, what, str(length))
        rows.append([what, str(length), finding, figure(taken), f"{peak:.2f}"])
    print_table(["`diagnose`", "Tokens", "Finding", "Time, s", "Peak of the process, GB"], rows)


if __name__ == "__main__":
    serve(measure, main)
