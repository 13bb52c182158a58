"""Finding the devices, and opening one. Nothing of CUDA is loaded until someone asks for a GPU."""

import functools
import re

from autograd_lab.base.location import located
from autograd_lab.dtypes import CPU
from autograd_lab.engine.placement import DEVICE, GPUS


@functools.cache
def count_gpus() -> tuple[int, str]:
    """How many there are, and if none, why."""
    try:
        from autograd_lab.compiler.cuda import driver

        return driver.count_gpus(), ""
    except ImportError:
        return 0, "An NVIDIA GPU needs autograd_lab's [gpu] extra: pip install '.[gpu]' in a clone."
    except RuntimeError as reason:
        return 0, str(reason)


def devices() -> list[str]:
    """The devices that can be used, as `tensor.device` names them: "cpu", "gpu:0", …"""
    return [CPU, *dict.fromkeys([*[f"gpu:{i}" for i in range(count_gpus()[0])], *GPUS])]


def opened(name: object) -> str:
    """The device's own name. It is ready for use."""
    spelled = re.fullmatch(r"/?(?:device:)?(cpu|gpu|cuda)(?::(\d+))?", str(name).lower())
    kind, number = (spelled[1], int(spelled[2] or 0)) if spelled else ("", 0)
    if (kind, number) == (CPU, 0):
        return CPU
    own = f"gpu:{number}" if kind in ("gpu", "cuda") else ""
    if own not in GPUS:
        if own not in (known := devices()):
            listed, reason = ", ".join(map(repr, known)), count_gpus()[1] if own else ""
            message = f"There is no device {name!r}. Available devices: {listed}. {reason}"
            raise located(RuntimeError, message.rstrip())
        from autograd_lab.compiler.cuda.driver import Driver
        from autograd_lab.compiler.cuda.gpu import Gpu

        GPUS.setdefault(own, Gpu(own, Driver(number)))
    return own


def gpu_of_replica(number: int, from_current: bool) -> str | None:
    """Inside a GPU's block, the replicas take the GPUs in turn. Elsewhere nothing changes."""
    current = DEVICE.value
    if current is None or current == CPU:
        return current
    gpus = devices()[1:]
    return opened(gpus[(from_current * gpus.index(current) + number) % len(gpus)])
