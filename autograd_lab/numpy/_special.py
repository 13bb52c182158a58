"""Special functions, which NumPy leaves to SciPy"""

from autograd_lab.ops.elementary import rsqrt
from autograd_lab.ops.gamma import digamma, gammaln
from autograd_lab.ops.gaussian import erf, erfc

__all__ = ["digamma", "erf", "erfc", "gammaln", "rsqrt"]
