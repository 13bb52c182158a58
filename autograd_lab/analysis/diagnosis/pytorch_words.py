"""PyTorch's names for what a finding mentions."""

import re

_NAMES = {
    "`stop_gradient`": "`detach` or `no_grad`",
    "Remove the `stop_gradient`": "Remove it",
    "pass `trainable=False`": "call `.requires_grad_(False)` on those parameters",
    "x + stop_gradient(": "x + torch.detach(",
    "y + stop_gradient(": "y + torch.detach(",
    "nn.softplus": "F.softplus",
    "nn.log_sigmoid": "F.logsigmoid",
    "nn.log_softmax": "F.log_softmax",
    "nn.softmax": "F.softmax",
    "nn.sigmoid": "torch.sigmoid",
    "nn.logsumexp": "torch.logsumexp",
    "`linalg.norm`": "`torch.linalg.vector_norm`",
    "(maximum(x, ": "(x.clamp(min=",
    "`clip(x, ": "`x.clamp(",
    ", and use the functions of `autograd_lab.numpy` on it": "",
    "`testing.check_grads`": "`torch.autograd.gradcheck`",
}
_ANY_NAME = re.compile("|".join(map(re.escape, _NAMES)))


def in_pytorchs_words(text: str) -> str:
    return _ANY_NAME.sub(lambda found: _NAMES[found[0]], text)
