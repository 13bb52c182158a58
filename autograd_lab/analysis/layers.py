"""Which layer an op is charged to, and what a report or a picture calls that layer."""

from autograd_lab.engine import CAST
from autograd_lab.importers.torch_function import TorchFunction
from autograd_lab.nn.network import Network
from autograd_lab.program.recording import RecordedNode
from autograd_lab.program.scopes import Scope


def layer_scopes(node: RecordedNode) -> list[Scope]:
    node = node.owner
    if node.op is CAST and not node.layer:  # A loss widens the last layer's result.
        node = node.inputs[0].maker or node
    return [scope for scope in node.scopes if scope.kind == "layer"]


def layer_path(node: RecordedNode) -> str | None:
    """Such as "block.attention", counted from inside the outermost model."""
    layers = layer_scopes(node)
    is_in_a_model = len(layers) > 1 and layers[0].owner and isinstance(layers[0].owner(), Network)
    return ".".join(scope.name for scope in layers[bool(is_in_a_model) :]) or None


def torch_function_of(node: RecordedNode) -> TorchFunction | None:
    """The `from_torch` function whose op it is."""
    owners = [x.owner() for x in node.owner.scopes if x.kind == "call" and x.owner]
    return next((x for x in owners if isinstance(x, TorchFunction)), None)
