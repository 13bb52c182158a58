"""A step in plain sentences: for a still's caption, and for `TapeGraph.steps`."""

from __future__ import annotations

from autograd_lab.views.tape.scene import Data, Scene


def narrate(scene: Scene, index: int, hide_result: bool = False) -> list[str]:
    step = scene.steps[index]

    def text(value: int) -> str:
        return scene.values.entries[value]["text"]

    def equation(*sides: str) -> str:
        return " = ".join(
            dict.fromkeys([*filter(None, sides[:-1]), "?" if hide_result else sides[-1]])
        )

    if step["kind"] == "start":
        return ["Nothing has run yet."]
    if step["kind"] == "end":
        backward = scene.passes[step["pass"]]
        return [_outcome(backward)]
    node = scene.nodes[step["node"]]
    if step["kind"] == "forward":
        lines = [equation(node["title"], step["numbers"], text(node["value"]))]
    elif step["kind"] == "seed":
        lines = [f"The backward pass starts at {node['name']} with {text(step['g'])}."]
    elif step["kind"] == "sum":
        terms = [text(value) for _, value in step["terms"]]
        terms += ["…"] * (step["count"] > len(terms) or "unseen" in step)
        lines = [f"Sum at {node['name']}: {equation(' + '.join(terms), text(step['value']))}"]
    else:
        lines = [f"Back through {node['title']}, with {step['called']} = {text(step['g'])}"]
        for send in step["sends"]:
            worked = equation(send["rule"], send["numbers"], text(send["value"]))
            lines.append(f"to {scene.nodes[send['to']]['name']}: {worked}")
    if "trouble" in step and not hide_result:
        lines.append(step["trouble"]["text"])
    return lines


def _outcome(backward: Data) -> str:
    if backward["retry"]:
        return f"The scale {backward['scale']} was too large. The tape tries {backward['retry']}."
    return "The backward pass is done" + ("." if backward["finite"] else ", with inf or NaN.")
