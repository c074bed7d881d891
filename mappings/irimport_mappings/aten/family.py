"""Registering one function for several overloads."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from irimport import IROpDef, OperandError, RuleError, RuleSet, UnsupportedError
from irimport_mappings.aten.promotion import Number

F = TypeVar("F", bound=Callable[..., Any])


def lower(rules: RuleSet, names: str, ignore: Collection[str] = ()) -> Callable[[F], F]:
    """`rules.lower` for each of `names`, which are in the domain "aten" unless they have another.

    Overloads differ in which arguments they have. A function gets those that each has, and its
    own defaults for the rest. An operand that is no tensor in the schema arrives as a `Number`.
    """

    def register(function: F) -> F:
        signature = inspect.signature(function)
        for name in names.split():
            operator = name if "::" in name else f"aten::{name}"
            schemas = rules.format.definitions(*operator.split("::"))
            if not schemas:
                raise RuleError(f"{function.__name__}: PyTorch has no operator {operator}")
            known = {*schemas[0].attributes, *(formal.name for formal in schemas[0].inputs)}
            fitted = _fitted(function, signature, schemas[0], ignore)
            rules.lower(operator, ignore=known.intersection(ignore))(fitted)
        return function

    return register


def _fitted(
    function: Callable[..., Any],
    signature: inspect.Signature,
    schema: IROpDef,
    ignore: Collection[str],
) -> Callable[..., Any]:
    """`function` with the operands and keywords of `schema`. Its operands take the names there."""
    formals = signature.parameters.values()
    keywords = [
        each
        for each in formals
        if each.kind is each.KEYWORD_ONLY
        and (each.name in schema.attributes or each.default is each.empty)
    ]
    taken = {*ignore, *(each.name for each in keywords)}
    names = [each.name for each in schema.inputs if not each.variadic and each.name not in taken]
    own = [each for each in formals if each.kind is each.POSITIONAL_OR_KEYWORD]
    operands = [each.replace(name=name) for each, name in zip(own, names, strict=False)]
    rest = [each for each in formals if each.kind is each.VAR_POSITIONAL]
    numbers = [index for index, each in enumerate(operands) if each.name in schema.attributes]

    @functools.wraps(function)
    def rule(*given: Any, **attributes: Any) -> Any:
        values = list(given)
        for index in numbers:
            values[index] = values[index] and Number(values[index])
        try:
            return function(*values, **attributes)
        except OperandError as error:
            # PyTorch has accepted the types, so the model is valid where a core op declines one.
            dtypes = {each.dtype for each in given if each is not None}
            if str(error).endswith(tuple(f" {dtype}" for dtype in dtypes)):
                raise UnsupportedError(f"{error}. Convert the operands to float32") from error
            raise

    parameters = [*operands, *rest, *keywords]
    rule.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    rule.__annotations__ = {each.name: each.annotation for each in parameters}
    return rule
