"""Numbers and lists as they stand in a sentence."""

import itertools
import math
from collections.abc import Sequence


def number(value: float, digits: int = 3) -> str:
    value = float(value)
    if math.isnan(value):
        return "NaN"
    if math.isfinite(value) and value == round(value) and abs(value) < 1e6:
        return str(round(value))
    if 1e3 <= abs(value) < 1e6:
        return f"{float(f'{value:.{digits}g}'):.0f}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def percent(fraction: float) -> str:
    """Coarse on purpose: the last digits of an error differ from one processor to the next."""
    if not math.isfinite(fraction):
        return "inf or NaN"
    if fraction < 0.01:
        return "under 1%"
    return f"{100 * fraction:.0f}%" if fraction < 9.995 else "over 1000%"


def scale_text(scale: float) -> str:
    exponent = math.log2(scale)
    return f"2**{exponent:.0f}" if exponent.is_integer() and scale > 8 else number(scale, 6)


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def footnote(names: Sequence[str], most: int = 3) -> tuple[str, ...]:
    """A sentence with the names that `listed` leaves out, if it leaves any out."""
    rest = names[most:]
    text = f"The {len(rest)} more in “{listed(names, most)}” are {', '.join(rest)}."
    return (text,) if len(rest) > 1 else ()


def told_apart(names: Sequence[str]) -> list[str]:
    """A name that comes again gets the first number that is free: "dense", "dense (2)"."""
    taken, found = set(names), dict[str, None]()
    for name in names:
        numbered = (f"{name} ({count})" for count in itertools.count(2))
        own = next(x for x in numbered if x not in taken) if name in found else name
        taken.add(own)
        found[own] = None
    return list(found)
