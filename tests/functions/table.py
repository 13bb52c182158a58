"""The calls with which each function is tested. The first is the sample, so make it rich.

Equal sides matter: on a (3, 3) tensor, a rule that mixes up two axes still gives the right shape.
"""

import numpy as np
from numpy import inf, s_

from tests.functions.cases import (
    Case,
    above_one,
    below_3,
    between_poles,
    bools,
    gappy,
    index_3,
    ints,
    matrix,
    positive,
    positive_definite,
    probability,
    real,
    rising,
    unit,
)

TABLE = {}


def rows(names, *cases):
    for name in names.split():
        TABLE.setdefault(name, []).extend(cases)


def each(kind=real, *args, **kwargs):
    return [Case(kind(*shape), *args, **kwargs) for shape in [(3, 3), (), (0, 2), (2, 1, 4)]]


def pairs(left=real, right=real):
    shapes = [((3, 1), (3,)), ((3, 3), (3, 3)), ((), ()), ((2, 0), (2, 1)), ((), (2, 3))]
    return [Case(left(*x), right(*y)) for x, y in shapes]


def with_numbers(kind=real):
    return Case(kind(3), 2), Case(kind(3), 0.75), Case(1.5, kind(3))


def over_axes(kind=real, *args, empty=True, **kwargs):
    calls = [
        ((3, 3, 3), {"axis": (0, -1)}),
        ((3, 3), {"axis": 0}),
        ((3, 3), {"axis": -1, "keepdims": True}),
        ((2, 3), {}),
        ((2, 3), {"keepdims": True}),
        ((2, 3, 4), {"axis": (2, 1), "keepdims": True}),
        ((), {}),
        ((0, 3), {"axis": 1}),
        *([((0, 3), {"axis": 0})] if empty else []),
    ]
    return [Case(kind(*shape), *args, **options, **kwargs) for shape, options in calls]


def along_axis(kind=real, *args):
    calls = [((3, 3), 0), ((3, 3), -1), ((2, 5, 2), -2), ((2, 3), None), ((0, 3), 1)]
    return [Case(kind(*shape), *args, axis=axis) for shape, axis in calls]


def stacks(kind, *args, **kwargs):
    shapes = [(3, 3, 3), (3, 3), (1, 1), (0, 2, 2), (0, 0)]
    return [Case(kind(*shape), *args, **kwargs) for shape in shapes]


def oblong(*args, **kwargs):
    return [Case(matrix(*shape), *args, **kwargs) for shape in [(2, 4, 2), (2, 3), (3, 1)]]


MASK = np.array([[True, False, True], [False, True, True], [True, True, False]])

# Element by element.
rows(
    """abs absolute arctan atan arcsinh asinh cbrt ceil conj conjugate cos cosh deg2rad degrees exp
    exp2 expm1 fabs fix floor imag modf negative positive rad2deg radians real reciprocal rint round
    around sign sin sinc sinh square tanh trunc isfinite isinf isnan isneginf isposinf signbit
    logical_not copy array asarray al.constant al.identity al.stop_gradient nan_to_num nn.gelu
    nn.log_sigmoid nn.relu nn.sigmoid nn.softplus erf erfc""",
    *each(),
)
rows("arccos acos arcsin asin arctanh atanh log1p tan", *each(unit))
rows("log log2 log10 sqrt rsqrt gammaln digamma", *each(positive))
rows("gammaln digamma", Case(between_poles(4)))
rows("ops.polygamma", Case(1, positive(3, 3)), Case(2, between_poles(3)), Case(3, positive()))
rows("arccosh acosh", *each(above_one))
rows("round around", Case(real(3), 1), Case(ints(4), -1), Case(real(3), decimals=-1))
rows("nan_to_num", Case(gappy(3, 3)), Case(gappy(3), nan=2.0, posinf=5, neginf=-5))
rows("nn.gelu", *each(real, approximate=True))
rows(
    """add subtract multiply divide true_divide floor_divide mod remainder fmod divmod maximum
    minimum fmax fmin arctan2 atan2 hypot logaddexp logaddexp2 copysign heaviside equal not_equal
    less less_equal greater greater_equal logical_and logical_or logical_xor isclose allclose
    array_equal""",
    *pairs(),
    *with_numbers(),
)
rows("fmax fmin", Case(gappy(3, 3), real(3)))
rows("isclose allclose", Case(real(3), real(3), 0.5, 1.0), Case(gappy(3), np.nan, equal_nan=True))
rows("array_equal", Case(bools(1), bools(1)), Case(gappy(2), gappy(2), equal_nan=True))
rows("power pow float_power", *pairs(positive), *with_numbers(positive))
rows("power pow", *[Case(real(4), n) for n in (0, 1, 2, 3, 4, -1.0, -2.0)])
rows("bitwise_and bitwise_or bitwise_xor", *pairs(ints, ints), *pairs(bools, bools))
rows("invert bitwise_not bitwise_invert", *each(ints), *each(bools))
rows("left_shift right_shift bitwise_left_shift bitwise_right_shift", *pairs(ints, below_3))
rows(
    "clip",
    Case(real(3, 3), unit(3), positive(3, 1)),
    *each(real, -1, 1),
    Case(real(5), None, 0.5),
    Case(real(5), a_min=real(), a_max=None),
    Case(real(5), 1, -1),
)
rows(
    "where",
    Case(bools(3, 1), real(3), real(3, 3)),
    Case(bools(), real(), real()),
    Case(bools(0), real(2, 1), 1.5),
    Case(bools(30, 30), real(30), 0),
    Case(MASK, 0, real(3)),
)
rows(
    "select",
    Case([bools(3, 3), bools(3)], [real(3), real(3, 1)], real()),
    Case([bools()], [real()]),
    Case([bools(0)], [real(0)]),
)
rows("choose", Case(below_3(3, 3), [real(3), real(3, 1), 2.0]), Case(below_3(0), real(3, 1)))
rows("ops.sigmoid_cross_entropy", *pairs(real, probability))
rows("ops.tanh_backward", *pairs(real, unit))
rows("astype al.cast", *each(real, "float64"), Case(real(3), "float32"), Case(real(3), int))

# Making tensors.
rows("zeros ones empty", Case((2, 3)), Case(()), Case(0), Case(2, int))
rows("zeros_like ones_like empty_like", *each(), Case(real(2), int, shape=(3, 1)))
rows("full", Case((3, 3), real(3)), Case((), real()), Case(0, 1.5), Case(2, 7))
rows("full_like", Case(real(3, 3), real(3)), *each(real, 2), Case(real(2), 2.5, int))
rows("eye tri", Case(3), Case(2, 4, 1), Case(3, k=-1, dtype=int), Case(0))
rows("identity", Case(3), Case(0), Case(2, bool))
rows("arange", Case(5), Case(1, 2, 0.25), Case(5, 0, -2), Case(0), Case(3, dtype="float64"))
rows("array asarray", Case([[real(), 2.0], [real(), real()]]), Case([real(2), real(2)]))
rows("array", Case(real(3), ndmin=2), Case([1, 2], "float64"), Case(real(2), copy=True))
rows(
    "linspace logspace geomspace",
    Case(positive(3), positive(3, 1), 3, axis=-1),
    Case(positive(), positive(), 4, endpoint=False),
    Case(positive(), 2, 1),
    Case(positive(), 2, 0),
    Case(1, 2),
)
rows("linspace", Case(real(), real(), 5, retstep=True), Case(-3, 7, 4, dtype=int))
rows("logspace", Case(real(), real(), 3, base=positive()))
rows("geomspace", Case(-1, -8, 4))
rows(
    "meshgrid",
    Case(real(3), real(3)),
    Case(real(2), real(3), real(4), indexing="ij"),
    Case(real(2), real(0), real(), sparse=True),
)
rows("vander", Case(real(3)), Case(real(2), 4, True), Case(real(0), 2), Case(real(2), 0))
rows("indices", Case((2, 3)), Case((0,)))
rows("diag_indices", Case(3), Case(2, 3))
rows("tril_indices triu_indices", Case(3), Case(3, 1, 4), Case(0))

# Reductions and statistics.
rows("sum prod all any count_nonzero", *over_axes(), Case(real(2, 3), ()))
rows("max min amax amin ptp mean std var median average nn.logsumexp", *over_axes(empty=False))
rows("nansum nanprod", *over_axes(gappy))
rows("nanmax nanmin nanmean nanstd nanvar", *over_axes(gappy, empty=False))
rows("all any", *over_axes(bools), Case(bools(3, 3), 0, where=bools(3)))
rows("sum prod max min", Case(real(3, 3), 0, initial=0.5, where=bools(3, 3)))
rows("sum prod max min", Case(real(0, 2), 0, initial=real()))
rows("sum prod mean cumsum cumprod std var trace", Case(real(3, 3), dtype="float64"))
rows("mean std var", Case(real(3, 3), 1, where=MASK))
rows("std var", Case(real(3, 3), 0, ddof=1), Case(real(4), correction=1))
rows("nanstd nanvar", Case(gappy(4, 4), 0, ddof=1))
rows("argmax argmin", *along_axis(), Case(real()), Case(real(3, 3), 0, keepdims=True))
rows("cumsum cumprod", *along_axis(), Case(real()), Case(real(0)))
rows("nancumsum nancumprod", *along_axis(gappy))
rows(
    "cumulative_sum cumulative_prod",
    Case(real(3, 3), axis=-2, include_initial=True),
    Case(real(4)),
    Case(real()),
    Case(real(0), include_initial=True),
)
rows(
    "average",
    Case(real(3, 3), 0, positive(3)),
    Case(real(3, 3), weights=positive(3, 3), returned=True),
    Case(real(2, 3, 4), (2, 0), positive(4, 2), keepdims=True),
)
rows("quantile", *over_axes(real, [0.3, 1], empty=False), Case(real(5), 0.25))
rows("percentile", *over_axes(real, 40, empty=False))
rows(
    "quantile", *[Case(real(6), 0.5, method=m) for m in ("lower", "higher", "nearest", "midpoint")]
)
rows("cov corrcoef", Case(real(3, 3)), Case(real(4), real(4)), Case(real(4, 2), rowvar=False))
rows("cov", Case(real(4)), Case(real(2, 4), bias=True), Case(real(2, 4), real(4), ddof=2))
rows(
    "bincount",
    Case(np.array([2, 0, 2]), real(3)),
    Case([1, 1], minlength=4),
    Case(np.zeros(0, int)),
)
rows(
    "nn.softmax nn.log_softmax ops.normalize",
    Case(real(3, 3), 0),
    Case(real(3, 3)),
    Case(real(3, 3, 3), (0, -1)),
    Case(real(0, 3)),
    Case(real(), None),
)
rows("nn.one_hot", Case(index_3(3), 3, axis=0), Case(below_3(), 4, "int32"), Case(below_3(0), 2))
rows(
    "ops.softmax_cross_entropy",
    Case(real(3, 3), probability(3, 3), 0),
    Case(real(3), probability(3)),
    Case(real(0, 2), probability(0, 2)),
)
rows(
    "ops.sparse_softmax_cross_entropy",
    Case(real(3, 3), below_3(3)),
    Case(real(3, 3, 2), below_3(3, 2), 1),
    Case(real(3), below_3()),
    Case(real(0, 3), below_3(0)),
)

# Shapes and axes.
rows("shape ndim size ravel squeeze transpose permute_dims flip diagflat", *each())
rows("atleast_1d atleast_2d atleast_3d", *each(), Case(real(3), real()))
rows("size", Case(real(2, 3), -1))
rows("result_type", Case(real(2), int), Case("int8", "uint8"), Case("float32", 1.0))
rows("broadcast_shapes", Case((3, 1), (2,), ()), Case((0,), 1))
rows("broadcast_arrays", *pairs())
rows(
    "broadcast_to",
    Case(real(3, 1), (3, 3, 3)),
    Case(real(2), (4, 2)),
    Case(real(), ()),
    Case(real(1), (2, 0)),
)
rows(
    "reshape",
    Case(real(2, 3), (3, -1), order="F"),
    Case(real(2, 3), (3, 2)),
    Case(real(1), ()),
    Case(real(0, 3), (2, -1)),
)
rows("ravel", Case(real(3, 3), "F"))
rows("squeeze", Case(real(1, 3, 1), -1), Case(real(1, 3, 1), (0, 2)))
rows("expand_dims", *each(real, 0), Case(real(3, 3), (-1, 1)), Case(a=real(2), axis=1))
rows("transpose permute_dims", Case(real(3, 3, 3), (1, -1, 0)), Case(a=real(2, 3)))
rows("swapaxes moveaxis rollaxis", Case(real(3, 3, 3), -1, 0), Case(real(2, 0, 4), 0, 2))
rows("moveaxis", Case(real(2, 3, 4), (0, 1), (-1, 0)))
rows("rollaxis", Case(real(2, 3, 4), 0, 3), Case(real(2, 3, 4), 0, -1))
rows(
    """matrix_transpose linalg.matrix_transpose fliplr flipud rot90 tril triu trace diagonal
    linalg.trace linalg.diagonal""",
    Case(real(3, 3, 3)),
    Case(real(2, 4)),
    Case(real(0, 2)),
)
rows("flip", Case(real(3, 3), -1), Case(real(2, 3, 2), (0, 2)))
rows("rot90", *[Case(real(2, 3, 2), k, (2, 1)) for k in (-1, 0, 1, 2)])
rows("tril triu", Case(real(3, 3), 1), Case(real(4, 2), -1), Case(real(3)))
rows("trace diagonal", Case(real(3, 3, 3), 1, -1, 0), Case(real(4, 2), -1), Case(real(2, 2), 5))
rows("linalg.trace linalg.diagonal", Case(real(2, 3, 3), offset=-1))
rows("diag", Case(real(3), 1), Case(real(3, 3), -1), Case(real(2), -2), Case(real(0)))

# Joining, splitting, padding and repeating.
rows(
    "concatenate concat",
    Case([real(3, 3), real(3, 3), real(3, 0)], -1),
    Case((real(2, 3), real(1, 3))),
    Case([real(2, 2), real()], None),
    Case(real(2, 3)),
)
rows(
    "stack vstack hstack dstack column_stack al.add_n",
    Case([real(3, 3), real(3, 3), real(3, 3)]),
    Case([real(2), real(2)]),
    Case([real(), 2.0]),
    Case([real(0)]),
)
rows("stack", Case([real(2, 2), real(2, 2)], -2))
rows("concatenate stack vstack hstack", Case([real(2), real(2)], dtype="float64"))
rows(
    "block",
    Case([[real(2, 2), real(2, 1)], [real(2), real()]]),
    Case([real(), real(0), 1]),
    Case(real()),
)
rows("append", Case(real(3, 3), real(3, 3), 1), Case(real(2, 2), real()), Case(real(0), [1.0]))
rows("split array_split", Case(real(3, 3), 3, -1), Case(real(5), [1, 1, -1]), Case(real(0), 2))
rows("array_split", Case(real(5, 2), 3))
rows("vsplit hsplit dsplit", Case(real(2, 2, 2), 2), Case(real(3, 0, 3), [1]))
rows("hsplit", Case(real(4), 2))
rows("unstack", Case(real(3, 3), axis=-1), Case(real(2)), Case(real(2, 0)), Case(real(0)))
rows("tile", *each(real, (2, 3)), Case(real(2, 2), 2), Case(real(2), 0))
rows("repeat", Case(real(3, 3), [2, 0, 1], -1), *along_axis(real, 2), Case(real(), 3))
rows("resize", *each(real, (2, 5)))
rows(
    "roll",
    Case(real(3, 3), (1, -1), (0, -1)),
    *each(real, 4),
    Case(real(3, 3), ints(), 1),
    Case(real(3, 3), (1, 1), 0),
    Case(real(2), 1, ()),
)
rows(
    "pad",
    Case(real(3, 3), ((1, 2), (0, 1)), constant_values=real(2, 2)),
    Case(real(2, 2), 1),
    Case(real(2), 0),
    Case(real(0), (1, 2), constant_values=(3, 4)),
    *[Case(real(3, 3), (4, 1), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
)
rows(
    "delete",
    Case(real(3, 3), [0, -1], 1),
    Case(real(2, 3), s_[::2]),
    Case(real(3), MASK[0]),
    Case(real(0), []),
)
rows(
    "insert",
    Case(real(3, 3), 1, real(3), -1),
    Case(real(3, 3), [1], real(3, 1), 1),
    Case(real(2, 2), [0, 0, 4], real()),
    Case(real(0), 0, 1.5),
)

# Indexing, selecting and sorting.
INDICES = [
    s_[index_3(4), :, index_3(2, 1)],
    s_[1],
    s_[-1, 0, 2],
    s_[::-1, 1:, :5:2],
    s_[..., None, 0],
    s_[2:1],
    s_[()],
    s_[[0, 0, 1]],
    s_[index_3()],
    s_[index_3(), :, index_3()],
    s_[index_3(), :, index_3(3)],
    s_[index_3(0)],
    s_[:, index_3(2, 2)],
    s_[0, :, index_3(3)],
    s_[:, index_3(3), -1],
    s_[index_3(3), None, index_3(3)],
    s_[:, [0, 0], ..., [1, 1]],
    s_[MASK],
    s_[1:, MASK],
    s_[MASK[0], :, [0, 2]],
    s_[True],
]
rows("x[index]", *[Case(real(3, 3, 3), index) for index in INDICES])
rows("x[index] x.at[index].get", Case(real(), None), Case(real(), ...), Case(real(0, 2), s_[:, 1]))
rows(
    "x.at[index].set x.at[index].add",
    Case(real(3, 3), index_3(5), real(5, 3)),
    Case(real(3, 3), s_[index_3(9), index_3(9)], real(9)),
    Case(real(3, 3), s_[:, ::-1], real(3)),
    Case(real(3, 3), MASK, real(6)),
    Case(real(3, 3), bools(3), real()),
    Case(real(3, 3), bools(3, 3), 0),
    Case(real(), (), real()),
    Case(real(0, 2), s_[:, 0], 1),
    *[Case(real(3, 3, 3), index, real()) for index in INDICES],
)
rows(
    "take al.gather",
    Case(real(3, 3, 3), index_3(3, 3), 1),
    Case(real(3, 3), index_3(5), 0),
    Case(real(3, 3), index_3(), -1),
    Case(real(3, 2), index_3(0)),
    Case(real(3, 2), [[0, 0], [2, 1]]),
)
rows("take", Case(real(3), ints(5), mode="wrap"), Case(real(3), ints(5), mode="clip"))
rows(
    "take_along_axis",
    Case(real(3, 3), index_3(3, 3), 0),
    Case(real(3, 3), index_3(1, 4), -1),
    Case(real(1, 3), index_3(2, 2), 1),
    Case(real(2, 2), index_3(3), None),
    Case(real(0, 3), index_3(0, 1), 1),
)
rows("nonzero flatnonzero argwhere", Case(bools(3, 3)), Case(real(2)), Case(bools(0)))
rows("compress", Case(MASK[0], real(3, 3), 1), Case([0, 1], real(2, 2)), Case([], real(0)))
rows("extract", Case(MASK, real(3, 3)), Case([], real(0)))
rows("ix_", Case(below_3(2), below_3(3)), Case(MASK[0], []))
rows("unravel_index", Case(below_3(4), (2, 2)), Case(5, (2, 3)))
rows(
    "apply_along_axis",
    Case(lambda line: line[:, None] * line[:2], 0, real(3, 3)),
    Case(lambda line, start: line[start:].sum(), -1, real(2, 3), 1),
)
rows(
    "top_k", Case(real(3, 3), 2, axis=0), Case(real(2, 5), 5), Case(real(4), 0), Case(real(0, 3), 1)
)
rows("sort argsort", *along_axis(), Case(real(0)), Case(real(4), kind="stable"))
rows("partition argpartition", *along_axis(real, 1))
rows(
    "searchsorted",
    Case(rising(3), real(3, 3)),
    Case([0, 1, 1, 2], below_3(4), "right"),
    Case(rising(0), real()),
    Case([2, 0, 1], real(3), sorter=[1, 2, 0]),
)
rows("isin", Case(ints(3, 3), ints(9)), Case(below_3(), [1], invert=True), Case(ints(2), ints(0)))
rows(
    "unique",
    Case(real(3, 3)),
    Case(below_3(3, 3), True, True, True),
    Case(below_3(9, 1), return_inverse=True, axis=0),
    Case(real()),
    Case(real(0)),
)

# Products.
MATRIX_PAIRS = [
    Case(real(*x), real(*y))
    for x, y in [
        ((3, 3, 3), (3, 3)),
        ((3, 3), (3, 3)),
        ((3,), (3,)),
        ((3,), (3, 3)),
        ((3, 3), (3,)),
        ((3,), (3, 3, 3)),
        ((3, 3, 3), (3,)),
        ((3, 3), (3, 3, 3)),
        ((2, 1, 2, 3), (3, 3, 4)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 2)),
        ((1,), (1, 2)),
    ]
]
rows("matmul linalg.matmul dot", *MATRIX_PAIRS)
rows("inner kron outer", Case(real(3, 3), real(3, 3)), Case(real(2, 0), real(0)))
rows("dot inner kron outer", Case(real(), real(2, 3)), Case(real(), real()), Case(real(3), 2))
rows("kron", Case(real(2), real(2, 3, 2)))
rows("vdot", Case(real(3, 3), real(3, 3)), Case(real(), real(1)), Case(real(0), real(0)))
rows("linalg.outer", Case(real(3), real(3)), Case(real(0), real(2)))
rows(
    "vecdot linalg.vecdot cross linalg.cross",
    Case(real(3, 3), real(3, 3), axis=0),
    Case(real(2, 1, 3), real(3, 3)),
    Case(real(3), real(3)),
    Case(real(0, 3), real(3)),
)
rows("cross", Case(real(3, 3), real(3, 3), 0, 1, 0))
rows("matvec", Case(real(3, 3, 3), real(3, 3)), Case(real(2, 0), real(0)))
rows("vecmat", Case(real(3, 3), real(3, 3, 3)), Case(real(0), real(0, 2)))
rows(
    "tensordot linalg.tensordot",
    Case(real(3, 3, 3), real(3, 3, 3), axes=((2, 0), (0, -2))),
    Case(real(2, 3, 3), real(3, 3)),
    Case(real(2), real(), axes=0),
    Case(real(2, 0), real(0, 3), axes=1),
    Case(real(3, 3), real(3, 3), axes=(0, 1)),
)
rows(
    "einsum",
    Case("iij,kj,k->ki", real(3, 3, 3), real(3, 3), real(3)),
    Case("ii->", real(3, 3)),
    Case("iii->i", real(3, 3, 3)),
    Case("ji", real(3, 3)),
    Case("ij,jk", real(3, 3), real(3, 3)),
    Case("ij,kl->li", real(3, 3), real(3, 3)),
    Case("...ij,...j->...i", real(2, 1, 3, 3), real(3, 3)),
    Case("bhqd,bhkd->bhqk", real(2, 2, 2, 2), real(2, 2, 2, 2), optimize=True),
    Case("ij,ij->j", real(1, 3), real(3, 3)),
    Case(",i->i", real(), real(2)),
    Case("ij,jk->ik", real(2, 0), real(0, 2)),
    Case(real(3, 3), [0, 1], real(3, 3), [1, 2], [2, 0]),
)

# Signals.
rows(
    "diff",
    Case(real(3, 3), 1, 0, prepend=real(), append=real(1, 3)),
    Case(real(2, 5), 2),
    Case(real(3), 0),
    Case(real(0)),
)
rows(
    "gradient",
    Case(real(3, 3), rising(3), positive()),
    Case(real(5), rising(5), edge_order=2),
    Case(real(3, 4), 0.5, axis=-1, edge_order=2),
    Case(real(2)),
)
rows(
    "trapezoid",
    Case(real(3, 3), rising(3), axis=0),
    Case(real(3, 3), real(3, 3), axis=0),
    Case(real(2, 4), dx=positive()),
    Case(real(0)),
)
rows(
    "interp",
    Case(real(3, 3), rising(4), real(4)),
    Case(real(9), rising(3), real(3), real(), 7.0),
    Case(real(), rising(1), real(1)),
    Case(real(0), rising(2), real(2)),
)
rows("polyval", Case(real(3), real(3, 3)), Case(real(1), real(0)), Case([1, 0, 2], real()))
rows(
    "convolve correlate",
    *[
        Case(real(m), real(n), mode)
        for mode in ("same", "full", "valid")
        for m, n in [(5, 2), (4, 5), (3, 3), (1, 1)]
    ],
)

# Linear algebra.
rows("linalg.det linalg.slogdet linalg.inv linalg.pinv linalg.qr linalg.svd", *stacks(matrix))
rows("linalg.svdvals linalg.matrix_rank", *stacks(matrix)[:-1])
rows("linalg.cholesky linalg.eigh linalg.eigvalsh", *stacks(positive_definite))
rows("linalg.cholesky", Case(positive_definite(3, 3), upper=True))
rows("linalg.eigh linalg.eigvalsh", Case(positive_definite(3, 3), "U"))
rows("linalg.pinv linalg.qr linalg.svdvals linalg.matrix_rank", *oblong())
rows("linalg.pinv", Case(matrix(3, 3), 1e-3), Case(matrix(2, 3), rtol=1e-3))
rows("linalg.qr", *oblong("r"), Case(matrix(2, 3), "complete"))
rows("linalg.svd", *oblong(full_matrices=False), *oblong(compute_uv=False))
rows("linalg.matrix_rank", Case(matrix(3, 3), 1.5), Case(real(3)))
rows(
    "linalg.solve",
    Case(matrix(3, 3, 3), real(3, 3)),
    Case(matrix(3, 3), real(3, 3, 3)),
    Case(matrix(3, 3), real(3)),
    Case(matrix(3, 3, 3), real(3)),
    Case(matrix(0, 0), real(0)),
)
rows(
    "linalg.lstsq",
    Case(matrix(4, 2), real(4, 2)),
    Case(matrix(3, 3), real(3), rcond=None),
    Case(matrix(2, 3), real(2), rcond=1e-3),
)
rows("linalg.matrix_power", *stacks(matrix, 3), *[Case(matrix(2, 2), n) for n in (-2, 0, 1, 6)])
rows(
    "linalg.multi_dot",
    Case([real(3, 3), real(3, 3), real(3, 3)]),
    Case([real(2), real(2, 4), real(4, 3), real(3)]),
    Case([real(2, 0), real(0)]),
)
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, inf, -inf)
VECTOR_ORDERS = (0, 1, 2, 3, 0.5, -1, inf, -inf)
rows("linalg.vector_norm", *over_axes(), *[Case(real(3, 3), axis=0, ord=p) for p in VECTOR_ORDERS])
rows("linalg.matrix_norm", *[Case(matrix(3, 3, 3), ord=p) for p in MATRIX_ORDERS])
rows("linalg.matrix_norm", Case(real(2, 3), keepdims=True), Case(real(0, 2)))
rows("linalg.norm", *over_axes(), *[Case(real(3), p) for p in VECTOR_ORDERS])
rows("linalg.norm", *[Case(real(3, 2, 3), p, (2, 0), True) for p in MATRIX_ORDERS])
rows("linalg.cond", *oblong(), *[Case(matrix(3, 3), p) for p in MATRIX_ORDERS])
