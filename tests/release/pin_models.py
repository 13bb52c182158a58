"""Writes `VERSION/*.safetensors`: `python -m tests.release.pin_models`, once, at a release."""

import json
from pathlib import Path

import autograd_lab as al
from tests.release import models

if __name__ == "__main__":
    folder = Path(__file__).parent / al.__version__
    folder.mkdir(exist_ok=True)
    lines = []
    for make, data in models.DATA.items():
        al.random.seed(0)
        model = make()
        models.train(model, *data, steps=6)
        model.save(folder / f"{make.__name__}.safetensors")
        found = models.measure(model, *data)  # The run that was never interrupted.
        for key in "predictions", "losses":
            found[key] = [float(f"{number:.7g}") for number in found[key]]
        lines.append(f'"{make.__name__}": {json.dumps(found)}')
    (folder / "models.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
