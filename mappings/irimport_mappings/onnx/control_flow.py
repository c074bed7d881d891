"""Branches and loops."""

from collections.abc import Sequence

from irimport import (
    Dim,
    DType,
    InvalidModelError,
    IRValue,
    OperandError,
    Subgraph,
    TensorType,
    Value,
    dims,
    ops,
)
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return ops.cond(condition, then_branch, else_branch)


@rules.lower("Loop")
def loop(limit: Value | None, proceed: Value | None, *state: Value, body: Subgraph) -> list[Value]:
    """Without a condition as an input, the one that the body returns does not end the loop."""
    count = limit and ops.reshape(limit, shape=())
    wanted = ops.reshape(proceed or ops.constant(True), shape=())
    is_counted = False

    def goes_on(index: Value, flag: Value) -> Value:
        if count is None:
            return flag
        return index < count if _is_true(flag) else flag & (index < count)

    def step(index: Value, flag: Value, *current: Value) -> list[Value]:
        nonlocal is_counted
        counters = map(_as_declared, (index, flag), body.graph.inputs)
        returned, *results = body(*counters, *current)
        passes_flag_on = returned is flag
        returned = ops.reshape(returned, shape=())
        is_counted = proceed is None or passes_flag_on or _is_true(returned)
        more = goes_on(index + 1, ops.constant(True) if is_counted else returned)
        pieces = map(ops.new_first_axis, results[len(state) :])
        return [more, index + 1, returned, *results[: len(state)], *pieces]

    starts = goes_on(ops.constant(0), wanted)
    try:
        _, _, *results = ops.repeat(starts, [ops.constant(0), wanted, *state], step)
    except OperandError as fault:
        return [*state, *_without_a_pass(starts, body.graph.outputs[1 + len(state) :], fault)]
    if is_counted and _is_true(wanted) and count and _is_known_size(count):
        passes = dims.maximum(ops.as_dim(count), 0)
        results[len(state) :] = [_with_rows(x, passes) for x in results[len(state) :]]
    return results


def _is_true(flag: Value) -> bool:
    return flag.known is not None and bool(flag.known)


def _is_known_size(count: Value) -> bool:
    return count.known is not None or ops.is_size(count)


def _with_rows(x: Value, rows: Dim) -> Value:
    return ops.reshape(x, shape=(rows, *x.shape[1:])) if x.has_rank else x


def _as_declared(scalar: Value, formal: IRValue) -> Value:
    """Some exporters give a body its iteration number and its condition as vectors."""
    is_vector = isinstance(formal.type, TensorType) and len(formal.type.shape or ()) == 1
    return ops.unsqueeze(scalar, 0) if is_vector else scalar


def _without_a_pass(starts: Value, declared: Sequence[IRValue], fault: OperandError) -> list[Value]:
    """The scan outputs of a loop whose body is invalid. That matters only if the body runs."""
    types = [formal.type for formal in declared if isinstance(formal.type, TensorType)]
    if _is_true(starts) or len(types) < len(declared):
        raise fault
    ops.require(~starts, f"the inputs lead into a loop that cannot run: {fault}")
    shapes = ([dim if isinstance(dim, int) else 0 for dim in t.shape or ()] for t in types)
    return [_blank([0, *shape], t.dtype) for t, shape in zip(types, shapes, strict=True)]


def _blank(shape: Sequence[Dim], dtype: DType) -> Value:
    return ops.full(shape, "" if dtype is DType.STRING else 0, dtype)


def _one_each(given: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    if given and len(given) != count:
        raise InvalidModelError(f"{name} has {len(given)} entries for {count} values")
    return given or [0] * count


def _divided(inputs: Sequence[Value], scanned: int) -> tuple[Sequence[Value], Sequence[Value]]:
    """The initial state, and the inputs that are scanned."""
    if not 0 < scanned <= len(inputs):
        raise InvalidModelError(f"cannot scan {scanned} of its {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _common_size(sizes: Sequence[Dim], what: str) -> Dim:
    for size in sizes[1:]:
        ops.require_equal(size, sizes[0], f"the inputs of a Scan differ in {what}")
    return sizes[0]


def _scanned(
    body: Subgraph,
    count: Dim,
    state: Sequence[Value],
    xs: Sequence[Value],
    axes: Sequence[int],
    backward: Sequence[int],
) -> list[Value]:
    """The last state and the stacked outputs, over the first `count` slices of each of `xs`."""

    def step(index: Value, *current: Value) -> tuple[Value, ...]:
        slices = (
            ops.gather(x, (count - 1) - index if is_backward else index, axis=axis)
            for x, axis, is_backward in zip(xs, axes, backward, strict=True)
        )
        return body(*current, *slices)

    return ops.loop(count, state, step)


@rules.lower("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Value]:
    state, xs = _divided(inputs, num_scan_inputs)
    axes = _one_each(scan_input_axes, len(xs), "scan_input_axes")
    backward = _one_each(scan_input_directions, len(xs), "scan_input_directions")
    sizes = [x.shape[ops.normalize_axis(axis, x.rank)] for x, axis in zip(xs, axes, strict=True)]
    results = _scanned(body, _common_size(sizes, "length"), state, xs, axes, backward)
    stacked = results[len(state) :]

    def placed(y: Value, axis: int, prepends: int) -> Value:
        def place(ranked: Value) -> list[Value]:
            return [ops.move_axis(ops.flip(ranked, 0) if prepends else ranked, 0, axis)]

        return ops.for_each_rank(y, place)[0] if axis or prepends else y

    output_axes = _one_each(scan_output_axes, len(stacked), "scan_output_axes")
    prepending = _one_each(scan_output_directions, len(stacked), "scan_output_directions")
    return [*results[: len(state)], *map(placed, stacked, output_axes, prepending)]


@rules.lower("Scan", until=8)
def scan_each_of_a_batch(
    sequence_lens: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Value]:
    """Every input has a batch axis. Past a sequence's length the outputs are padded with zeros."""
    state, xs = _divided(inputs, num_scan_inputs)
    backward = _one_each(directions, len(xs), "directions")
    batched = [*inputs, sequence_lens] if sequence_lens else inputs
    batch = _common_size([x.shape[0] for x in batched], "batch size")
    longest = _common_size([x.shape[1] for x in xs], "length")
    if sequence_lens:
        fits = (sequence_lens >= 0) & (sequence_lens <= longest)
        ops.require(fits, "a sequence length is out of range")

    def padded(y: Value) -> list[Value]:
        padding = _blank([longest - y.shape[0], *y.shape[1:]], y.dtype)
        return [_with_rows(ops.concat(y, padding, axis=0), longest)]

    def one_sequence(index: Value) -> list[Value]:
        rows = [ops.gather(x, index, axis=0) for x in batched]
        count = ops.as_dim(rows.pop()) if sequence_lens else longest
        results = _scanned(body, count, *_divided(rows, len(xs)), [0] * len(xs), backward)
        if sequence_lens:
            results[len(state) :] = [ops.for_each_rank(y, padded)[0] for y in results[len(state) :]]
        return results

    return ops.loop(batch, [], one_sequence)
