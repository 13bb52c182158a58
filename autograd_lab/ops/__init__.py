"""The primitive ops, each beside its rules. Internal: users call `autograd_lab.numpy`."""

import numpy as np

from autograd_lab.ops import operators  # noqa: F401  (attaches the operators to Tensor)

# A backward pass frees many large arrays at once. glibc hands such memory back to the system, and
# faulting it in again on the next step can take longer than the arithmetic. But it keeps up to
# twice the largest block that it has seen freed (32 MiB at most), so show it one, never touched.
np.empty(2**25 - 2**16, np.uint8)
