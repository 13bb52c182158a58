"""Which loops are worth joining on a processor."""

from autograd_lab.compiler.cpu.elements import takes_vectors
from autograd_lab.compiler.loops.fuse import Group
from autograd_lab.compiler.loops.tasks import Loop


class VectorGroup(Group):
    def take(self, earlier: Loop) -> bool:
        vectorised = takes_vectors(self.loop.statements[0])
        if earlier.size > 1 and takes_vectors(earlier.statements[0]) != vectorised:
            return False  # One call to the C library would make all the rest go one by one.
        return super().take(earlier)
