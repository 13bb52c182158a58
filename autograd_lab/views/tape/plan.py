"""Decides where the children of one group go, in the manner of Sugiyama, Tagawa and Toda.

A plan has columns and an order, and no sizes, so it holds however the children are folded.
Each child sends out one wire, which has the child's number. Wires from outside are numbered on
from there. They enter in column 0, and wires that leave do so in the last column.
"""

import functools
import graphlib
import itertools
from typing import Literal, NamedTuple

Role = Literal["leaf", "op", "lane", "leaf outside", "op outside"]
Wire = tuple[Role, int, bool]
"""What it comes from, a bit for each child that it goes to, and whether it leaves the group."""
Cell = tuple[int, int]
"""A column and a wire. In the column of the wire's own child, the cell is that child."""
Link = tuple[int, int]
"""A wire in one column, and the same wire or a child that it goes to in the next."""

_HISTORY: dict[Role, int] = {"leaf": 0, "leaf outside": 2, "op outside": 50}


class Plan(NamedTuple):
    """A track is a straight run of cells. The main one is first, and the others go outward."""

    columns: list[int]  # Of each wire's source.
    gaps: list[float]  # After each column, in units of the usual gap.
    tracks: list[tuple[int, list[Cell]]]  # Each with its side, 1 or -1.


@functools.lru_cache(maxsize=256)
def plan(wires: tuple[Wire, ...]) -> Plan:
    """Children come after their inputs. The rounds of a loop are alike, and share one plan."""
    roles = [role for role, _, _ in wires]
    count = sum(role in ("leaf", "op", "lane") for role in roles)
    users = [[i for i in range(count) if wire[1] >> i & 1] for wire in wires]
    inputs = [[w for w, found in enumerate(users) if i in found] for i in range(count)]
    columns = _columns(roles, inputs, users)
    last = max(columns, default=0) + 1

    # The link on the longest chain of ops is kept straight.
    history = [_HISTORY.get(role, 1) for role in roles]
    for child, sources in enumerate(inputs):
        history[child] += max((history[w] for w in sources), default=0)
    future = [0] * len(wires)
    for w in (*reversed(range(count)), *range(count, len(wires))):
        future[w] = 1 + max([50 * wires[w][2], *(future[i] for i in users[w])])

    orders: list[list[int]] = [[] for _ in range(last + 1)]
    links: list[dict[Link, float]] = [{} for _ in range(last)]
    for w, (_, _, leaves) in enumerate(wires):
        end = last if leaves else max([columns[w], *(columns[i] - 1 for i in users[w])])
        for column in range(columns[w], end + 1):
            orders[column].append(w)
            if column < end:
                links[column][w, w] = history[w] + future[w] - 2.5 * (column == columns[w])
        for i in users[w]:
            links[columns[i] - 1][w, i] = history[w] + future[i] - len(users[w]) / 100

    lanes = {columns[w] for w, role in enumerate(roles) if role == "lane"}
    for column, order in enumerate(orders):
        if column not in lanes:  # So that the weight at each link of a chain is on the same side.
            order.sort(key=lambda w: (columns[w] != column, history[w]))
    _untangle(orders, links, lanes)
    straight = [_straight(*row) for row in zip(links, orders, orders[1:], strict=False)]
    gaps = [1.0] * last + [0]
    for column in 0, last - 1:
        gaps[column] = 0.5 * (len(links[column]) > len(straight[column]))
    return Plan(columns, gaps, _tracks(orders, straight, columns))


def _columns(roles: list[Role], inputs: list[list[int]], users: list[list[int]]) -> list[int]:
    """Each child goes after its inputs, and then as near to its users as shortens the wires."""
    columns, settled = [0] * len(roles), set()
    for child, sources in enumerate(inputs):
        inner = [w for w in sources if w < len(inputs)]
        columns[child] = 1 + max((columns[w] for w in inner), default=0)
        is_held = any(w in settled or len(users[w]) > 1 for w in inner)
        if (is_held and len(inner) > len(users[child])) or roles[child] == "lane":
            settled.add(child)
    for child in reversed(range(len(inputs))):
        if users[child] and child not in settled:
            columns[child] = min(columns[i] for i in users[child]) - 1
    return columns


def _places(order: list[int]) -> dict[int, float]:
    return {w: index - (len(order) - 1) / 2 for index, w in enumerate(order)}


def _untangle(orders: list[list[int]], links: list[dict[Link, float]], fixed: set[int]) -> None:
    """Sorts each column by where its neighbours are, which removes most crossings."""
    backward = [(column, column + 1) for column in reversed(range(len(links)))]
    forward = [(column + 1, column) for column in range(len(links))]
    for column, beside in backward + forward + backward + forward + backward:
        if column in fixed or len(orders[column]) < 2:
            continue
        places, pulls = _places(orders[beside]), dict[int, list[float]]()
        for a, b in links[min(column, beside)]:
            own, other = (a, b) if column < beside else (b, a)
            pulls.setdefault(own, []).append(places[other])
        movable = [w for w in orders[column] if w in pulls]
        in_order = iter(sorted(movable, key=lambda w: sum(pulls[w]) / len(pulls[w])))
        orders[column] = [next(in_order) if w in pulls else w for w in orders[column]]


def _straight(links: dict[Link, float], left: list[int], right: list[int]) -> dict[int, int]:
    """The weightiest links that neither meet nor cross, as each right end's left end."""
    here, there, chosen = _places(left), _places(right), dict[int, int]()
    ranked = sorted(links, key=lambda x: (-links[x], abs(here[x[0]] - there[x[1]]), -here[x[0]]))
    for a, b in ranked:
        if all((here[a] - here[x]) * (there[b] - there[y]) > 0 for y, x in chosen.items()):
            chosen[b] = a
    return chosen


def _tracks(
    orders: list[list[int]], straight: list[dict[int, int]], columns: list[int]
) -> list[tuple[int, list[Cell]]]:
    heads: dict[Cell, Cell] = {}
    tracks: dict[Cell, list[Cell]] = {}
    sorter: graphlib.TopologicalSorter[Cell] = graphlib.TopologicalSorter()
    for column, order in enumerate(orders):
        for w in order:
            before = straight[column - 1].get(w) if column else None
            head = heads[column, w] = (column, w) if before is None else heads[column - 1, before]
            tracks.setdefault(head, []).append((column, w))
            sorter.add(head)
        for above, below in itertools.pairwise(order):
            sorter.add(heads[column, below], heads[column, above])
    across = [tracks[head] for head in sorter.static_order()]
    weights = [sum(2 if columns[w] == column else 1 for column, w in track) for track in across]
    main = max(range(len(across)), key=weights.__getitem__, default=0)
    return [(1, track) for track in across[main:]] + [(-1, x) for x in reversed(across[:main])]
