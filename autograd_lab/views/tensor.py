"""A Tensor in a notebook: its numbers on a heat map, with marks for inf, NaN and subnormals.

Inline styles and see-through colours survive an untrusted notebook, and suit both themes.
"""

import base64
import io
import math
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

import numpy as np

from autograd_lab.base.installed import has
from autograd_lab.dtypes import CPU, Array, DType, Shape
from autograd_lab.engine import Literal, Tensor, TensorLike, Variable
from autograd_lab.views import palette

_MOST_SPELLED_OUT = 12, 10  # Rows and columns.
_MOST_CELLS = 64  # Along each side of a map.
_MOST_READ = 2**24
_SHADES = 15  # For each sign.
_MUTED = "opacity:0.75"

# A cell is a square of 7 pixels. A mark has a figure as well as a colour.
_DOWN, _ACROSS = np.abs(np.mgrid[-3:4, -3:4])
_INSIDE = np.maximum(_DOWN, _ACROSS) < 3


class Mark(NamedTuple):
    name: str
    colour: str
    figure: np.ndarray


_MARKS = (  # Where a cell covers several elements, the later mark wins.
    Mark("subnormal", palette.UNDERFLOW, np.maximum(_DOWN, _ACROSS) < 2),
    Mark("-inf", palette.OVERFLOW, _INSIDE & (_DOWN == 0)),
    Mark("inf", palette.OVERFLOW, _INSIDE & (_DOWN * _ACROSS == 0)),
    Mark("NaN", palette.PURPLE, _INSIDE & (_DOWN == _ACROSS)),
)
_ZERO, _FIRST_MARK = _SHADES, 2 * _SHADES + 1
"""A cell's paint is a place in `_COLOURS`: negative shades, zero, positive shades, the marks."""
_COLOURS = [
    *[(palette.BLUE, 0.08 + 0.54 * shade / _SHADES) for shade in range(_SHADES, 0, -1)],
    (palette.PAPER, 0),
    *[(palette.ORANGE, 0.08 + 0.54 * shade / _SHADES) for shade in range(1, _SHADES + 1)],
    *[(mark.colour, 1) for mark in _MARKS],
    (palette.INK, 1),
]
_RGBA = [(*bytes.fromhex(colour[1:]), opacity) for colour, opacity in _COLOURS]


def tensor_html(x: TensorLike) -> str | None:
    """None if `x` has no values to draw, so that the notebook shows its repr."""
    if not (type(x) in (Tensor, Literal) or isinstance(x, Variable)) or not x.size:
        return None
    if not has("PIL"):  # As in Pyodide.
        return None
    dtype, strides = x.spec.dtype, _strides(x.shape)
    values = np.asarray(x.array[tuple([slice(None, None, stride) for stride in strides])])
    matrix = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    block = -(-matrix.shape[0] // _MOST_CELLS), -(-matrix.shape[1] // _MOST_CELLS)
    paints, keys = _painted(matrix, dtype, block)
    if x.size == 1 and not keys:
        paints[:] = _ZERO  # A shade compares a number with others.

    kind = "Variable" if isinstance(x, Variable) else "Tensor"
    name = f" {_text(repr(x.name))}" if isinstance(x, Variable) and x.name is not None else ""
    place = f"&emsp;on {x.device}" * (x.device != CPU)
    parts = [f"<b>{kind}</b>{name}&emsp;shape {x.shape}&emsp;{dtype}{place}"]
    if np.less_equal(matrix.shape, _MOST_SPELLED_OUT).all():
        parts += [_table(matrix, paints, dtype, x.shape), "&emsp;".join(keys)]
    else:
        keys.insert(0, _range(matrix, dtype))
        notes = " ".join(_notes(values.shape, strides, block))
        parts += [
            _image(paints, f"Heat map of {x.spec}", zoom=2 if paints.size <= 32 * 32 else 1),
            "&emsp;".join(filter(None, keys)),
            notes and f'<span style="{_MUTED}">{notes}</span>',
            f"<details><summary>Numbers</summary><pre>{_text(_start_of(repr(x)))}</pre></details>",
        ]
    rows = "".join(f'<div style="margin:3px 0">{part}</div>' for part in parts if part)
    return f'<div class="al-tensor" style="font-size:13px">{rows}</div>'


def _strides(shape: Shape) -> list[int]:
    """All 1, unless the tensor is too large to read in a moment."""
    strides, kept = [1] * len(shape), list(shape)
    while math.prod(kept) > _MOST_READ:
        axis = kept.index(max(kept))
        strides[axis] *= 2
        kept[axis] = -(-shape[axis] // strides[axis])
    return strides


def _painted(matrix: Array, dtype: DType, block: Shape) -> tuple[np.ndarray, list[str]]:
    """The paint of each `block` of elements, and a key with a count for each mark that occurs."""

    def pooled(combine: np.ufunc, cells: np.ndarray) -> np.ndarray:
        for axis in sorted((1, 0), key=lambda axis: -block[axis]):
            cells = combine.reduceat(cells, range(0, cells.shape[axis], block[axis]), axis)
        return cells

    # inf and NaN get marks, and must not wash out the shades of the rest.
    low, high = (pooled(f, matrix).astype(np.float64) for f in (np.minimum, np.maximum))
    cells = np.nan_to_num(np.where(-low > high, low, high), posinf=0, neginf=0)
    finite = matrix[np.isfinite(matrix)] if not np.isfinite([low, high]).all() else cells
    largest = float(np.abs(finite).max(initial=0)) or 1
    # The root keeps small values visible. Only an exact zero is blank.
    shades = np.maximum(np.ceil(_SHADES * np.sqrt(np.abs(cells)) / math.sqrt(largest)), 1)
    paints, keys = (_ZERO + np.sign(cells) * shades.clip(max=_SHADES)).astype(int), []
    for paint, (mark, where) in enumerate(zip(_MARKS, _marked(matrix, dtype), strict=False)):
        if count := np.count_nonzero(where):
            paints[pooled(np.logical_or, where)] = _FIRST_MARK + paint
            keys.append(f"{_swatch(_FIRST_MARK + paint)} {mark.name}: {count:,}")
    return paints, keys


def _marked(matrix: Array, dtype: DType) -> Iterator[np.ndarray]:
    """Where each of `_MARKS` belongs. Integers have none."""
    if dtype.is_float:
        normal = (dtype.format or np.finfo(dtype.storage)).smallest_normal
        yield (-normal < matrix) & (matrix < normal) & (matrix != 0)
        yield matrix == -np.inf
        yield matrix == np.inf
        yield np.isnan(matrix)


def _spelled(value: Array, dtype: DType) -> str:
    """With the digits that `print` gives it."""
    return str(Tensor(value, dtype.spec(()))).replace("nan", "NaN")


def _range(matrix: Array, dtype: DType) -> str:
    is_finite = np.isfinite(matrix)
    finite = matrix if is_finite.all() else matrix[is_finite]
    if not finite.size:
        return ""
    low, high = finite.min(), finite.max()
    # The ends have the shades that they have in the map.
    ends = _painted(np.array([[low, high]]), dtype, (1, 1))[0][0]
    return " to ".join(
        f"{_swatch(paint)} {_spelled(end, dtype)}"
        for paint, end in zip(ends, (low, high), strict=True)
    )


def _notes(shape: Shape, strides: list[int], block: Shape) -> Iterator[str]:
    if max(strides) > 1:
        index = ", ".join(f"::{stride}" if stride > 1 else ":" for stride in strides)
        yield f"<b>Only [{index}] is drawn and counted: the rest may hold inf or NaN.</b>"
    if len(shape) > 2:
        yield f"The rows run through the first {len(shape) - 1} axes."
    if max(block) > 1:
        yield f"A cell shows the mark or the largest magnitude of {block[0]} × {block[1]} elements."


def _table(matrix: Array, paints: np.ndarray, dtype: DType, shape: Shape) -> str:
    def cell(value: Array, paint: int) -> str:
        ink = f";color:{palette.INK};font-weight:600" if paint >= _FIRST_MARK else ""
        text = "▪&nbsp;" * (paint == _FIRST_MARK) + _spelled(value, dtype)
        colour = "rgba({},{},{},{:.2f})".format(*_RGBA[paint])
        return f'<td style="white-space:nowrap;background-color:{colour}{ink}">{text}</td>'

    rows = []
    for index, values, row in zip(np.ndindex(shape[:-1]), matrix, paints.tolist(), strict=True):
        label = f'<td style="white-space:nowrap;{_MUTED}">{list(index)}</td>' * (len(shape) > 2)
        cells = "".join(map(cell, values, row))
        rows.append(f'<tr style="background-color:transparent">{label}{cells}</tr>')
    style = "margin:0;font-family:Menlo,Consolas,monospace"
    return f'<table style="{style}">{"".join(rows)}</table>'


def _swatch(paint: int) -> str:
    return _image(np.array([[paint]]), "", zoom=2)


def _image(paints: np.ndarray, description: str, zoom: int) -> str:
    """A PNG with a palette takes about a byte for each cell."""
    from PIL import Image

    tiles = np.tile(np.arange(len(_RGBA), dtype=np.uint8)[:, None, None], (1, *_INSIDE.shape))
    for paint, mark in enumerate(_MARKS, _FIRST_MARK):
        tiles[paint][mark.figure] = len(_RGBA) - 1
    pixels = np.hstack(list(np.hstack(list(tiles[paints])))).repeat(zoom, 0).repeat(zoom, 1)
    image, file = Image.fromarray(pixels), io.BytesIO()
    channels = [x for *rgb, opacity in _RGBA for x in (*rgb, 255 * opacity)]
    image.putpalette([round(x) for x in channels], "RGBA")
    image.save(file, "png")
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    style = "margin:0;vertical-align:middle;border:1px solid rgba(128,140,160,0.6)"
    return f'<img alt="{description}" style="{style}" src="{source}">'


def _start_of(text: str, most: int = 4000) -> str:
    return text if len(text) <= most else text[:most].rpartition("\n")[0] + "\n..."


def _text(text: str) -> str:
    """JupyterLab typesets between two dollar signs, unless they stand in elements of their own."""
    return escape(text).replace("$", "<span>$</span>")
