"""A recorded call as the expression that a person would write for it."""

from __future__ import annotations

import ast
import inspect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport.targets.torch.source import syntax
from irimport.targets.torch.traced_sizes import TRACEABLE

_SIGNS: Mapping[Any, Sequence[Any]] = {
    ast.Eq: (operator.eq, torch.eq),
    ast.NotEq: (operator.ne,),
    ast.Lt: (operator.lt, torch.lt),
    ast.LtE: (operator.le, torch.le),
    ast.Gt: (operator.gt,),
    ast.GtE: (operator.ge,),
    ast.IsNot: (operator.is_not,),
    ast.BitOr: (operator.or_, torch.bitwise_or),
    ast.BitXor: (operator.xor, torch.bitwise_xor),
    ast.BitAnd: (operator.and_, torch.bitwise_and),
    ast.LShift: (operator.lshift,),
    ast.RShift: (operator.rshift,),
    ast.Add: (operator.add,),
    ast.Sub: (operator.sub,),
    ast.Mult: (operator.mul,),
    ast.Div: (operator.truediv, torch.div),
    ast.FloorDiv: (operator.floordiv,),
    ast.Mod: (operator.mod,),
    ast.MatMult: (operator.matmul, torch.matmul),
    ast.USub: (operator.neg, torch.neg),
    ast.Invert: (operator.invert, torch.bitwise_not),
}
_SIGN_OF = {function: sign for sign, functions in _SIGNS.items() for function in functions}
_MIRRORED: Mapping[Any, Any] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE}
_OF_SIZES = ("reshape", "view", "permute", "expand", "repeat")
_CASTS = {torch.int64: "long", torch.bool: "bool", torch.float32: "float"}
_OF_FILLED = (torch.zeros, torch.ones)
_REDUCTIONS = ("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "all", "any")


def expression(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name_of: Callable[[Any], str]
) -> ast.expr:
    """`target(*args, **kwargs)`, where a string is a method. `name_of` names a function.

    The arguments are nested Python values, with expressions for what is known only at run time.
    """
    kwargs = {key: held for key, held in kwargs.items() if not _is_default(target, key, held)}
    if target is functional.scaled_dot_product_attention:  # Modules of a class may differ in it.
        kwargs = {"is_causal": False} | kwargs
    if isinstance(target, str):
        return _method_call(args[0], target, args[1:], kwargs)
    if type(target).__hash__ is None:
        return syntax.call(name_of(target), *args, **kwargs)
    if (sign := None if kwargs else _SIGN_OF.get(target)) is not None:
        operands = [syntax.literal(each) for each in args]
        if issubclass(sign, ast.unaryop):
            return ast.UnaryOp(sign(), *operands)
        if issubclass(sign, ast.operator):
            return ast.BinOp(operands[0], sign(), operands[1])
        if isinstance(operands[0], ast.Constant) and sign in _MIRRORED:
            return ast.Compare(operands[1], [_MIRRORED[sign]()], operands[:1])
        if args[0] is not args[1]:  # A linter takes `x == x`, the test for NaN, for a slip.
            return ast.Compare(operands[0], [sign()], operands[1:])
    if target is operator.getitem:
        return _subscript(*args)
    if target in _OF_FILLED and args[0]:
        args = args[0]
    if re.fullmatch(r"(max|avg)_pool\dd", getattr(target, "__name__", "")):
        args = [a[0] if isinstance(a, list | tuple) and len(set(a)) == 1 else a for a in args]
        args = args[:3] if args[3:] == [0] else args
    if target is torch.pow and isinstance(args[1], int | float) and args[1] > 0:
        exponent = int(args[1]) if args[1] in (2, 3) else args[1]
        return ast.BinOp(args[0], ast.Pow(), syntax.literal(exponent))
    if target is functional.leaky_relu:
        args, kwargs = [*args, *kwargs.values()], {}
    if target is getattr:
        return syntax.attribute(*args)
    if target is list and isinstance(args[0], list | tuple):
        return syntax.literal(list(args[0]))  # type: ignore[no-any-return]
    if target is not torch.tensor or kwargs.keys() <= {"device", "dtype"}:
        target = TRACEABLE.get(target, target)
    return syntax.call(name_of(target), *args, **kwargs)


def _is_default(target: Any, key: str, held: Any) -> bool:
    """PyTorch's functions hand all their keywords on to a proxy."""
    if target is functional.pad and key == "value":
        return repr(held) in ("0", "0.0", "None")
    formal = inspect.signature(target).parameters.get(key) if inspect.isfunction(target) else None
    default = formal.default if formal else {"approximate": "none"}.get(key, ...)
    return type(held) is type(default) and held == default and held is not ...


def _method_call(
    owner: ast.expr, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ast.expr:
    """`permute((0, 2, 1))` is `transpose(1, 2)`, and `reshape((a, b))` is `reshape(a, b)`."""
    if method in _OF_SIZES and len(args) == 1 and isinstance(args[0], list | tuple) and args[0]:
        args = args[0]
        moved = [axis for axis, old in enumerate(args) if method == "permute" and old != axis]
        if len(moved) == 2 and min(args) >= 0:
            method, args = "transpose", moved
    elif method == "to" and len(args) == 1 and not kwargs and args[0] in _CASTS:
        method, args = _CASTS[args[0]], ()
    elif method in _REDUCTIONS and len(args) == 2 and isinstance(args[1], bool):
        axes = args[0][0] if isinstance(args[0], tuple) and len(args[0]) == 1 else args[0]
        args, kwargs = [axes], {"keepdim": True, **kwargs} if args[1] else kwargs
    return syntax.call(syntax.attribute(owner, method), *args, **kwargs)


def _subscript(owner: Any, index: Any) -> ast.expr:
    def part(each: Any) -> Any:
        if not isinstance(each, slice):
            return each
        return ast.Slice(
            *(x if x is None else syntax.literal(x) for x in (each.start, each.stop, each.step))
        )

    if isinstance(owner, list) and type(index) is int:
        return syntax.literal(owner[index])  # type: ignore[no-any-return]
    parts = tuple(map(part, index if isinstance(index, tuple) else [index]))
    return syntax.item(owner, parts[0] if len(parts) == 1 else parts)
