"""Signatures as text, and whether a new one accepts every call that an old one did."""

import ast
import inspect
from inspect import Parameter

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
STARRED = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


class Source(str):
    """A default value, as the text that stands for it."""

    __repr__ = str.__str__


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "autograd_lab"


def _source(default):
    text = getattr(default, "__name__", None) or repr(default)
    try:
        return Source(ast.unparse(ast.parse(text, mode="eval")))
    except SyntaxError:  # A marker for "not given", which callers cannot name.
        return Source("...")


def of_function(function, skip_self=False):
    parameters = list(inspect.signature(function).parameters.values())
    if skip_self and parameters and parameters[0].kind in POSITIONAL:
        del parameters[0]
    return [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else _source(p.default))
        for p in parameters
        if not p.name.startswith("_")
    ]


def of_method(kind, name):
    is_bound = isinstance(inspect.getattr_static(kind, name), staticmethod | classmethod)
    return of_function(getattr(kind, name), skip_self=not is_bound)


def of_class(kind):
    """With `*args` and `**kwargs` replaced by what the base classes take from them."""
    if issubclass(kind, tuple):
        return of_function(kind)
    bases = [base for base in kind.__mro__ if is_ours(base) and "__init__" in vars(base)]
    parameters = []
    for index, base in enumerate(reversed(bases)):
        own = of_method(base, "__init__")
        parameters = _with_inherited(own, parameters) if index else own
    return parameters


def _with_inherited(own, inherited):
    kinds = {p.kind for p in own}
    if Parameter.VAR_KEYWORD not in kinds:
        return own
    merged = {p.name: p for p in own if p.kind not in STARRED}
    for p in inherited:
        if Parameter.VAR_POSITIONAL in kinds or p.kind is p.VAR_KEYWORD:
            merged.setdefault(p.name, p)
        elif p.kind in NAMED and p.default is not p.empty:  # The subclass supplies the others.
            merged.setdefault(p.name, p.replace(kind=p.KEYWORD_ONLY))
    return sorted(merged.values(), key=lambda p: p.kind)


def of_callable(value):
    return of_class(value) if inspect.isclass(value) else of_function(value)


def to_text(parameters):
    return str(inspect.Signature(parameters))


def from_text(text):
    arguments = ast.parse(f"def f{text}: pass").body[0].args

    def parameter(node, kind, default=None):
        default = Source(ast.unparse(default)) if default else Parameter.empty
        return Parameter(node.arg, kind, default=default)

    positional = [(node, Parameter.POSITIONAL_ONLY) for node in arguments.posonlyargs]
    positional += [(node, Parameter.POSITIONAL_OR_KEYWORD) for node in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [parameter(*pair, d) for pair, d in zip(positional, defaults, strict=True)]
    if arguments.vararg:
        parameters.append(parameter(arguments.vararg, Parameter.VAR_POSITIONAL))
    for node, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(parameter(node, Parameter.KEYWORD_ONLY, default))
    if arguments.kwarg:
        parameters.append(parameter(arguments.kwarg, Parameter.VAR_KEYWORD))
    return parameters


def breaks(old, new):
    """Why some call that the parameters `old` accepted fails with `new`, or means another thing."""
    by_position = [p for p in new if p.kind in POSITIONAL]
    by_name = {p.name: p for p in new if p.kind in NAMED}
    kept = set()
    for index, was in enumerate(old):
        if was.kind in STARRED:
            if was.kind not in {p.kind for p in new}:
                yield f"{STARRED[was.kind]}{was.name} is gone"
            elif was.kind is was.VAR_POSITIONAL and len(by_position) > index:
                yield f"{by_position[index].name} takes a value from *{was.name}"
            continue
        if was.kind is was.KEYWORD_ONLY:
            now = by_name.get(was.name)
        else:
            now = by_position[index] if index < len(by_position) else None
        if now is None or (was.kind in NAMED and now is not by_name.get(was.name)):
            yield f"{was.name} is gone, renamed, moved or passed in another way"
            continue
        kept.add(now.name)
        if was.default is not was.empty and now.default != was.default:
            yield f"{was.name} no longer defaults to {was.default}"
    for now in new:
        if now.name not in kept and now.kind not in STARRED and now.default is now.empty:
            yield f"{now.name} is new and has no default"
