"""All of reverse mode. Read it in this order:

op.py        what an op is: a kernel, and a backward rule for each input
tensor.py    Tensor, + - * / with their rules, and `bind`, which applies an op
variable.py  a tensor that can be assigned
tape.py      writing ops down
backward.py  walking them backward

The other files serve transforms, pictures and replicas, and can wait.
"""

from autograd_lab.engine.assignment import assign_all, describe
from autograd_lab.engine.backward import Gradient, backpropagate, dense
from autograd_lab.engine.context import AUTOCAST, MUTED, OBSERVERS, PHASE, REPLICA, STRATEGY
from autograd_lab.engine.convert import (
    IDENTITY,
    as_float,
    as_tensor,
    cast,
    constant,
    identity,
    promote,
    widen,
)
from autograd_lab.engine.observers import Observer, eagerly, observing
from autograd_lab.engine.op import Flags, JointRule, Op, Params, Rule
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import (
    CAST,
    LEVEL,
    Literal,
    Operand,
    Tensor,
    TensorLike,
    as_operand,
    bind,
    filled,
    with_dtype,
)
from autograd_lab.engine.traced import CannotStage, TracedTensor, is_eager, is_tracked
from autograd_lab.engine.variable import READ, Variable
