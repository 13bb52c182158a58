"""Gives the boxes in sight the room that they need, by their groups' plans.

A saved page must fold with no kernel, so tape/layout.js does the same sums. `u` runs with the
arrows and `v` across them. To its parent, a frame is one large box.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection

from autograd_lab.views.tape.items import Item
from autograd_lab.views.tape.scene import Scene

Point = tuple[float, float]
Leg = tuple["Place", int, range]
"""A child, a wire of its frame, and the columns that an arrow crosses on its way from the child."""

PADDING, HEADER = 12, 28
AROUND_BOX, LANE = 9, 8
GAPS = (54, 28)  # Running right, and down.


class Place:
    """A box, or with `children` a frame. `axis` is where its main track lies, across."""

    u = v = length = breadth = axis = 0.0

    def __init__(self, item: Item, parent: Place | None, number: int) -> None:
        self.item, self.parent, self.number = item, parent, number
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: list[Place] | None = None
        self.lanes: dict[int, dict[Place, int]] = {}  # In each wire, one for each box it is from.
        self.tracks: dict[tuple[int, int], float] = {}  # By cell, for those that wires use.
        self.spans: list[Point] = []  # Of its columns.


class Layout:
    def __init__(self, scene: Scene, unfolded: Collection[int]) -> None:
        self.scene, self.frames, self.boxes = scene, list[Place](), list[Place]()
        self.box_of: dict[int, Place] = {}  # By item: its own box, or the one that hides it.
        self.root = self._fold(Place(scene.items[0], None, 0), {0, *unfolded})
        self.boxes.sort(key=lambda box: box.item.face)  # As they come up in the run.
        for item in scene.items[1:]:
            if item.parent in self.box_of:
                self.box_of[item.index] = self.box_of[item.parent]
        self.edges: dict[tuple[Place, Place], tuple[list[Leg], list[Leg]]] = {}
        for node in scene.nodes:
            for source in node.inputs:
                ends = self.box_of[source], self.box_of[node.index]
                if ends[0] is not ends[1] and ends not in self.edges:
                    self.edges[ends] = self._legs(source, *ends)

    def _fold(self, place: Place, unfolded: set[int]) -> Place:
        if place.item.index in unfolded:
            self.frames += [place] if place.parent else []
            children = enumerate(self.scene.items[x] for x in place.item.children)
            place.children = [self._fold(Place(x, place, i), unfolded) for i, x in children]
        else:
            self.boxes.append(self.box_of.setdefault(place.item.index, place))
        return place

    def _legs(self, source: int, start: Place, end: Place) -> tuple[list[Leg], list[Leg]]:
        """From both ends of an arrow, out to the frame that holds them both."""
        head: list[Leg] = []
        tail: list[Leg] = []
        box = start
        while True:
            assert start.parent and end.parent
            here, there = (self.scene.plans[x.item.plan] for x in (start.parent, end.parent))
            first, last = here.columns[start.number], there.columns[end.number]
            if start.parent is end.parent:
                head.append((start, start.number, range(first + 1, last)))
                tail.append((end, 0, range(0)))
                break
            if start.depth >= end.depth:
                head.append((start, start.number, range(first + 1, len(here.gaps))))
                start = start.parent
            else:
                tail.append((end, end.parent.item.inlets[source], range(last - 1, -1, -1)))
                end = end.parent
        for child, wire, columns in head + tail:
            if child.parent and columns:
                lanes = child.parent.lanes.setdefault(wire, {})
                lanes.setdefault(box, len(lanes))
                child.parent.tracks.update({(column, wire): 0 for column in columns})
        return head, tail

    def arrange(self, down: bool) -> Point:
        """Places everything, and returns the width and the height of the whole."""
        self.down = down
        self._measure(self.root)
        for frame in (self.root, *self.frames):
            for child in frame.children or ():
                child.u, child.v = child.u + frame.u, child.v + frame.v
        return self.turned(self.root.length, self.root.breadth)

    def turned(self, a: float, b: float) -> Point:
        return (b, a) if self.down else (a, b)

    def _measure(self, frame: Place) -> None:
        if frame.children is None:
            frame.length, frame.breadth = self.turned(frame.item.width, self.scene.box_height)
            frame.axis = frame.breadth / 2
            return
        columns, gaps, tracks = self.scene.plans[frame.item.plan]
        lengths, cells = [0.0] * len(gaps), {}
        for child in frame.children:
            self._measure(child)
            column = columns[child.number]
            lengths[column] = max(lengths[column], child.length)
            above, below = child.axis + AROUND_BOX, child.breadth - child.axis + AROUND_BOX
            cells[column, child.number] = above, below
        for column, wire in frame.tracks:
            cells[column, wire] = (len(frame.lanes[wire]) * LANE / 2,) * 2

        # Each track lies as near to the main one as those before it allow.
        low, high, found = [math.inf] * len(gaps), [-math.inf] * len(gaps), {}
        for side, track in tracks:
            used = [(cell[0], *cells[cell]) for cell in track if cell in cells]
            rooms = [high[c] + above if side > 0 else below - low[c] for c, above, below in used]
            v = side * max([0, *rooms])
            found.update(dict.fromkeys(track, v))
            for c, above, below in used:
                low[c], high[c] = min(low[c], v - above), max(high[c], v + below)

        padding, header = (PADDING, HEADER - PADDING) if frame.parent else (0, 0)
        sizes = [length + gap * GAPS[self.down] for length, gap in zip(lengths, gaps, strict=True)]
        top, bottom = min(0, *low), max(0, *high)
        width = self.turned(sum(sizes) + 2 * padding, bottom - top + padding / 2)[0]
        spare = max(frame.item.frame_width - width, 0)
        before, after = self.turned(spare / 2, header), self.turned(spare / 2, 0)
        starts = list(itertools.accumulate(sizes, initial=padding + before[0]))
        frame.spans = [(u, u + length) for u, length in zip(starts, lengths, strict=False)]
        frame.axis = before[1] + padding / 4 - top
        frame.length = starts[-1] + padding + after[0]
        frame.breadth = frame.axis + bottom + padding / 4 + after[1]
        frame.tracks = {cell: frame.axis + found[cell] for cell in frame.tracks}
        for child in frame.children:
            start, end = frame.spans[column := columns[child.number]]
            child.u = start + (end - start - child.length) * (1 if child.item.born < 0 else 0.5)
            child.v = frame.axis + found[column, child.number] - child.axis

    def corners(self, start: Place, end: Place) -> list[Point]:
        """Those of an arrow. It bends between each two that differ across."""
        halves = []
        for box, legs, way in zip((start, end), self.edges[start, end], (1, -1), strict=True):
            points = [(box.u + box.length * (way > 0), box.v + box.axis)]
            for child, wire, columns in legs:
                frame = child.parent or self.root
                own = self.scene.plans[frame.item.plan].columns[child.number]
                points.append((frame.u + frame.spans[own][way > 0], points[-1][1]))
                for column in columns:
                    lane = frame.lanes[wire][start] - (len(frame.lanes[wire]) - 1) / 2
                    v = frame.v + frame.tracks[column, wire] + lane * LANE
                    points += [(frame.u + u, v) for u in frame.spans[column][::way]]
            halves.append(points[::way])
        return [self.turned(u, v) for u, v in halves[0] + halves[1]]
