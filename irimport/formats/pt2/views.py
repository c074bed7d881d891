"""Which results share memory with an operand, and how a write to one reaches that operand."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from irimport.formats.pt2.program import Body, Call, Variable
from irimport.formats.pt2.schemas import schema_of
from irimport.ir import DType, Expr, dims

_MAY_COPY = frozenset(
    "reshape reshape_as flatten ravel contiguous to type_as".split()  # noqa: SIM905
)
"""These return a view if one will do."""

_DROPOUTS = frozenset(["dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"])
_SAME_ORDER = (
    frozenset(
        "view view_as _unsafe_view unflatten squeeze unsqueeze alias detach lift_fresh positive "  # noqa: SIM905
        "resolve_conj resolve_neg atleast_1d atleast_2d atleast_3d view_of split_dim".split()
    )
    | _MAY_COPY
    | _DROPOUTS
)
_OWN_INVERSE = frozenset(["t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"])
_UNDECLARED = frozenset(["unsafe_split", "unsafe_chunk", "broadcast_tensors", "meshgrid"])
"""Views whose schemas do not say so, beside those in `_SAME_ORDER`."""

_SCATTERS = {
    "aten::slice.Tensor": "aten::slice_scatter",
    "aten::select.int": "aten::select_scatter",
    "aten::diagonal": "aten::diagonal_scatter",
}
_POSITIONS = ("sym_stride", "sym_storage_offset")
_READS_LAYOUT = (*_POSITIONS, "as_strided", "sym_is_contiguous", "resize")

_ANY_SIZE = 720_720
"""Layouts are compared with this for every symbol. Whatever a size must be a multiple of, it is."""


def _base(call: Call) -> str:
    return call.operator.partition("::")[2].partition(".")[0]


def viewed(call: Call) -> list[Variable | None]:
    """For each result of a call that may return views, the operand that it is one of."""
    schema, base = schema_of(call.operator), _base(call)
    if schema is None or not schema.formals or not call.results:
        return []
    formal = next(iter(schema.formals.values()))
    if not (formal.is_viewed or base in _SAME_ORDER or base in _UNDECLARED):
        return []
    source = call.arguments.get(formal.name)
    if base in _DROPOUTS and call.arguments.get("train") and call.arguments.get("p"):
        return []
    if base in _MAY_COPY and _copies(call, source):
        return []
    sources = source if isinstance(source, list) else [source] * len(call.results)
    return [each if isinstance(each, Variable) else None for each in sources]


def _copies(call: Call, source: object) -> bool:
    result = call.results[0]
    if not isinstance(source, Variable) or result is None or call.arguments.get("copy"):
        return True
    return source.dtype is not result.dtype or _runs(source) != _runs(result)


def _runs(variable: Variable) -> list[tuple[int, int]] | None:
    """The sizes and strides of a tensor, with the axes merged that can be. None if unknown."""
    if variable.type is None or variable.layout is None:
        return None
    runs: list[tuple[int, int]] = []
    for pair in zip(variable.type.shape or (), variable.layout.strides, strict=True):
        size, stride = (_example(each) for each in pair)
        if runs and size != 1 and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size != 1:
            runs.append((size, stride))
    return runs


def _example(dim: int | Expr | None) -> int:
    if isinstance(dim, Expr):
        return int(dims.evaluate(dim, dict.fromkeys(dim.symbols, _ANY_SIZE)))
    return _ANY_SIZE if dim is None else dim


def is_decidable(call: Call) -> bool:
    """Whether the file tells if `call` returns a view."""
    if _base(call) not in _MAY_COPY:
        return True
    ends = [*call.variables(), *filter(None, call.results)]
    layouts = [each.layout for each in ends if each.layout]
    return all(stride is not None for layout in layouts for stride in layout.strides)


def without_sign_checks(body: Body) -> list[Call]:
    """The calls, without the offsets and strides of which they only ask whether they are negative.

    The export asks that of a slice whose start depends on the data. None ever is.
    """
    asked = {y for call in body.calls if _base(call) in _POSITIONS for y in call.results if y}

    def answered(call: Call) -> Call:
        if call.operator == "python::ge" and call.arguments.get("b") == 0:
            return call.reading(lambda each: 0 if each in asked else each)
        return call

    calls = [*map(answered, body.calls)]
    unread = asked.difference(body.outputs, *(call.variables() for call in calls))
    return [call for call in calls if unread.isdisjoint(call.results)]


def with_layout_checked(call: Call) -> Call:
    """Rules see elements in row-major order, so what reads strides is right only for that."""
    source = next(call.variables(), None)
    if not _base(call).startswith(_READS_LAYOUT) or source is None or source.layout is None:
        return call
    runs = _runs(source) or []
    is_empty = any(size == 0 for size, _ in runs)
    if is_empty or (source.layout.offset == 0 and [stride for _, stride in runs] in ([], [1])):
        return call
    known = call.results[0].number if call.results and call.results[0] else None
    if isinstance(known := source.layout.offset if "offset" in call.operator else known, int):
        return attrs.evolve(call, operator="python::pos", arguments={"a": known})
    return call.refused(
        f"{call.operator} reads the memory layout of a tensor that is not contiguous. "
        "Call .contiguous() before it"
    )


def writing_back(call: Call, index: int, whole: Variable, part: Variable) -> Iterator[Call]:
    """Calls that give `whole` with `part` in place of result `index` of the view `call`."""
    base, (first, *_) = _base(call), call.arguments
    if base in _SAME_ORDER and part.dtype is whole.dtype:
        yield call.helper("aten::reshape_as", whole, self=part, other=whole)
    elif base in _OWN_INVERSE:
        yield call.helper(call.operator, whole, **{**call.arguments, first: part})
    elif call.operator in _SCATTERS:
        yield call.helper(_SCATTERS[call.operator], whole, **call.arguments, src=part)
    elif part.dtype is not whole.dtype or isinstance(call.arguments[first], list):
        reason = f"it writes through a result of {call.operator}. Write to a clone of that"
        yield call.helper("", whole).refused(reason)
    else:  # The same view of the elements' positions tells where each one goes.
        count = call.helper("aten::sym_numel", Variable("count", is_number=True), self=whole)
        flat = call.helper("aten::arange", end=count.result, dtype=DType.INT64)
        shaped = call.helper("aten::reshape_as", self=flat.result, other=whole)
        places = [Variable("positions") for _ in call.results]
        yield from (count, flat, shaped)
        yield attrs.evolve(call, arguments={**call.arguments, first: shaped.result}, results=places)
        yield call.helper("aten::put", whole, self=whole, index=places[index], source=part)
