"""Where a value left a tape. It serves only to explain a missing gradient."""

from typing import NamedTuple

from autograd_lab.base.location import Location
from autograd_lab.dtypes import Way


class Exit(NamedTuple):
    """A value left the engine, or was assigned to a `variable`, after `position` entries."""

    position: int
    serial: int
    way: Way
    variable: int | None
    location: Location | None
    after: int  # Only tensors with a higher serial number can have been made from it.
