"""A whole program as tasks, with the arrays that a call must bring."""

from autograd_lab.compiler.loops import memory
from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.tasks import stored_buffers, walk
from autograd_lab.compiler.loops.views import Buffer, Storage, View, whole
from autograd_lab.program.record import Atom, Const, Program


class Lowered:
    """A back end fuses the `tasks`, and then calls `place`."""

    def __init__(self, program: Program, to: Lowering) -> None:
        def array(kind: Storage, atom: Atom) -> View:
            spec = atom.spec
            buffer = Buffer(kind, spec.dtype.compute, spec.size, stored=to.stored(spec))
            return whole(buffer, spec.shape)

        given, outputs = set(program.inputs), dict.fromkeys(program.outputs)
        # An output that is an input or a constant is handed on as it is.
        self.computed = [x for x in outputs if not isinstance(x, Const) and x not in given]
        self.known = [x for x in outputs if isinstance(x, Const)]
        self.inputs = [array("input", x) for x in program.inputs]
        self.outputs = [array("output", x) for x in self.computed]
        to.program(Program(program.inputs, program.nodes, self.computed), self.inputs, self.outputs)
        self.tasks, self.fallbacks = to.tasks, tuple(to.fallbacks)
        self._program = program

    def place(self, alignment: int) -> None:
        """Gives each temporary its place in the `workspace`, and each array its turn in a call."""
        self.workspace = memory.plan(self.tasks, alignment)
        used = dict.fromkeys(b for task in walk(self.tasks) for b in stored_buffers(task))
        self.constants = [buffer for buffer in used if buffer.kind == "constant"]
        self.arrays = [*[view.buffer for view in self.inputs + self.outputs], *self.constants]
        for place, buffer in enumerate(self.arrays):
            buffer.place = place
        atoms = [*self._program.inputs, *self.computed, *self.constants, *self.known]
        places = {atom: place for place, atom in enumerate(atoms)}
        self.results = [places[x] for x in self._program.outputs]
        """Where the program's outputs are among the `arrays` and, after them, the `known`."""
