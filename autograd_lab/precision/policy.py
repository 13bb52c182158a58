"""`Policy`: the dtype that layers compute in, the dtype of their weights, and the loss scale."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self, TypeAlias

from autograd_lab.base.blocks import block
from autograd_lab.base.config import Config, restored, serialize
from autograd_lab.base.guarded import read_guarded
from autograd_lab.base.location import located, model_location
from autograd_lab.base.settings import Setting, setting, using
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import FLOAT32, STANDARD_FORMATS, DType, DTypeLike, Format, as_dtype
from autograd_lab.engine import AUTOCAST, TensorLike, as_tensor
from autograd_lab.precision.kernel_names import KERNEL_NAMES, KernelNames
from autograd_lab.precision.loss_scale import LossScale, LossScaleLike, as_loss_scale
from autograd_lab.precision.products import FLOAT8_PRODUCTS, POLICY_PRODUCTS, CastProducts
from autograd_lab.precision.recipes import RECIPES, LayerState, Recipe, RecipeProducts
from autograd_lab.precision.weights import WEIGHT_DTYPE
from autograd_lab.precision.whole_numbers import cast_input

POLICY: Setting[Policy | None] = setting(None, changes_ops=True)
"""That of the innermost `policy_scope`."""


class Policy:
    """How layers use precision.

    | `name` | Computes in | Weights |
    |---|---|---|
    | a float dtype | that dtype | that dtype |
    | "mixed_float16", "mixed_bfloat16" | float16, bfloat16 | float32 |
    | a `Format` | that format | float32 |
    | "mixed_float8" | bfloat16, with matmul operands in float8 | float32 |
    | "mixed_float8_delayed", "mixed_float8_blockwise", "mixed_mxfp8" | likewise | float32 |
    | "mixed_nvfp4" | bfloat16, with matmul operands in 4 bits | float32 |
    | "infer_float32_vars" | the first float input's dtype | float32 |

    `loss_scale` is a number, "dynamic", a `LossScale` or None. "auto" means a dynamic scale under
    "mixed_float16", and none otherwise.
    """

    def __init__(self, name: DTypeLike, loss_scale: LossScaleLike | None = "auto") -> None:
        self._name, self._compute, self._variable = _parse(name)
        self._made_at = model_location()  # Where `diagnose` would change the name.
        if isinstance(loss_scale, str) and loss_scale == "auto":
            loss_scale = "dynamic" if self._name == "mixed_float16" else None
        self._loss_scale = None if loss_scale is None else as_loss_scale(loss_scale)

    @property
    def name(self) -> str:
        return self._name

    @property
    def compute_dtype(self) -> Any:
        """A NumPy dtype, or a `Format` that NumPy lacks. None where the inputs decide."""
        return None if self._compute is None else _as_shown(self._compute)

    @property
    def variable_dtype(self) -> Any:
        """The dtype in which weights are stored."""
        return _as_shown(self._variable)

    @property
    def loss_scale(self) -> LossScale | None:
        """The scale that `compile` gives to an optimizer that has none."""
        return self._loss_scale

    def get_config(self) -> Config:
        """The name and the loss scale's settings, as plain data."""
        scale = self._loss_scale
        return {"name": self._name, "loss_scale": None if scale is None else serialize(scale)}

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        """A new policy, with a new loss scale, from what `get_config` returned."""
        scale = config.get("loss_scale", "auto")
        return cls(config["name"], restored(scale, LossScale, custom_objects))

    def _enter(
        self, inputs: PyTree, cast: bool, state: LayerState
    ) -> tuple[Any, AbstractContextManager[Any]]:
        """A layer's first argument, cast, and the state in which its `call` must run."""
        leaves, structure = flatten(inputs)
        dtype = self._compute
        # An outer layer's rules are its own affair, but the user's `autocast` holds throughout.
        products = AUTOCAST.value if isinstance(AUTOCAST.value, CastProducts) else None
        if products and products.rules == "cuda" and dtype is FLOAT32:
            return inputs, using({WEIGHT_DTYPE: None})  # A module of PyTorch casts nothing itself.
        if dtype is None:
            dtype = next((x.spec.dtype.strong for x in leaves if _is_float(x)), None)
        elif cast:
            inputs = structure.build(
                [cast_input(as_tensor(x), dtype) if _is_float(x) else x for x in leaves]
            )
        if self._name in RECIPES:
            return inputs, _under_recipe(RECIPES[self._name], dtype, state)
        own = POLICY_PRODUCTS if dtype is not None and dtype.narrow else None
        rules = FLOAT8_PRODUCTS if self._name == "mixed_float8" else products or own
        return inputs, using({WEIGHT_DTYPE: dtype, AUTOCAST: rules})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        return self._name == other._name and self._loss_scale is other._loss_scale

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"Policy({self._name!r}, loss_scale={self._loss_scale!r})"


PolicyLike: TypeAlias = Policy | DTypeLike


def _parse(name: DTypeLike) -> tuple[str, DType | None, DType]:
    """A policy's proper name, its compute dtype and its variable dtype."""
    if isinstance(name, Format):
        name = f"mixed_{name.name}" if as_dtype(name).narrow else name.name
    text = name if isinstance(name, str) else ""
    if text == "infer_float32_vars":
        return text, None, FLOAT32
    if text == "mixed_float8" or text in RECIPES:
        return text, as_dtype("bfloat16"), FLOAT32
    mixed = text.startswith("mixed_")
    with contextlib.suppress(TypeError):
        dtype = as_dtype(text.removeprefix("mixed_") or name)
        if mixed and dtype.narrow:
            return f"mixed_{dtype.name}", dtype, dtype.wide
        if not mixed and dtype.is_float:
            return dtype.name, dtype, dtype
    recipes = ", ".join(f'"{recipe}"' for recipe in RECIPES)
    raise located(
        ValueError,
        f'There is no policy {name!r}. Use a float dtype such as "float32", "mixed_float16", '
        f'"mixed_bfloat16", "mixed_float8", {recipes}, "infer_float32_vars" or a Format.',
    )


def _as_shown(dtype: DType) -> Any:
    return dtype.storage if dtype.name in STANDARD_FORMATS else dtype.format


@contextmanager
def _under_recipe(recipe: Recipe, dtype: DType | None, state: LayerState) -> Iterator[None]:
    with KernelNames(state.name_of) as kernels:
        products = RecipeProducts(recipe, state, kernels)
        with using({WEIGHT_DTYPE: dtype, AUTOCAST: products, KERNEL_NAMES: kernels}):
            yield


def _is_float(value: object) -> bool:
    return isinstance(value, TensorLike) and value.spec.dtype.is_float


class _Defaults:
    policy = Policy("float32")


def as_policy(value: PolicyLike | None) -> Policy:
    """The policy for a name or a dtype. None means the current one."""
    if value is None:
        return global_policy()
    return value if isinstance(value, Policy) else Policy(value)


def global_policy() -> Policy:
    """The policy that new layers get: that of the innermost `policy_scope`, or the global one."""
    return POLICY.value or read_guarded(_Defaults, "policy")


def set_global_policy(policy: PolicyLike | None) -> None:
    """Gives layers made from now on this `Policy`, or the one of this name. None means float32."""
    _Defaults.policy = as_policy("float32" if policy is None else policy)


@block
def policy_scope(policy: PolicyLike | None) -> Iterator[Policy]:
    """Gives layers made in this block, on this thread, the policy. They keep it afterwards."""
    chosen = as_policy("float32" if policy is None else policy)
    with POLICY.using(chosen):
        yield chosen
