"""The shape of each value in symbols, from what each op requires of its operands' sizes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from irimport import ops
from irimport.core.graph import CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.modules.hyperparameters.solver import Solver
from irimport.modules.layer_ops import channel_prelu, embedding
from irimport.modules.modes import active_batch_norm, active_dropout
from irimport.modules.recurrent import recurrent
from irimport.modules.tree import Call, Control, Layer, Module, ModuleTree, Repeat, Step, values_in

Shape: TypeAlias = Sequence[Dim]


class Shapes(Solver):
    """`shapes[value]` is the shape of a value. An op without a rule pins all that it touches.

    An op in `kin` follows the rule of the core op that it maps to.

    Attributes:
        merged: For a product, the axes that a reshape has made it of, in their order.
    """

    def __init__(self, tree: ModuleTree, kin: Mapping[AnyOp, AnyOp]) -> None:
        super().__init__()
        self._tree, self._kin = tree, kin
        self._shapes: dict[Value, Shape] = {}
        self.merged: dict[Dim, Shape] = {}
        self._layer_inputs: dict[Value, Dim] = {}
        layers = (each for each in tree.modules.values() if isinstance(each, Layer))
        self._held = {weight for layer in layers for weight in layer.weights.values()}
        for value in tree.graph.inputs:
            self._shapes[value] = self.fresh(value)
        for node in all_nodes(tree.graph):
            self._visit(node)
        for module in tree.modules.values():
            if isinstance(module, Module) and module.forward:
                self._join_calls(module.forward.steps)

    def __getitem__(self, value: Value) -> Shape:
        if value not in self._shapes:
            self._shapes[value] = self.fresh(value)
            self.pin(*() if value.in_checkpoint else self._shapes[value])
        return self._shapes[value]

    def fresh(self, value: Value) -> list[Dim]:
        """The shape of `value` with a new symbol for each fixed size above 1."""
        return [self.symbol(d) if isinstance(d, int) and d > 1 else d for d in _sizes(value)]

    def like(self, dim: Dim) -> Dim:
        """`dim` with a new symbol for its number, as for the 4 of `4 * batch`."""
        terms = dim.terms if isinstance(dim, Expr) else [((), dim)]
        factor = terms[0][1]
        return dim // factor * self.symbol(factor) if len(terms) == 1 and factor > 1 else dim

    def match(self, *pairs: tuple[Dim, Dim]) -> None:
        """Equate the sizes of each pair if the file has them equal, and else pin them."""
        for a, b in pairs:
            self.equate(a, b) if a == b or self.number(a) == self.number(b) else self.pin(a, b)

    def broadcast(self, shape: Shape, operands: Iterable[Shape]) -> list[Dim]:
        """What `operands` broadcast to, which in the file is `shape`."""
        columns = itertools.zip_longest(*(each[::-1] for each in operands), fillvalue=1)
        result = list(shape)
        for axis, column in zip(reversed(range(len(shape))), columns, strict=False):
            sizes = [dim for dim in column if dim != 1]
            result[axis] = next((d for d in sizes if self.number(d) == shape[axis]), shape[axis])
            self.match(*((result[axis], dim) for dim in sizes))
        return result

    def hold(self, weight: Value | None, channels: Dim) -> bool:
        """Whether a layer holds `weight`. All its calls then take as many `channels`."""
        if weight is None or weight not in self._held:
            return False
        self.match((self._layer_inputs.setdefault(weight, channels), channels))
        return True

    def _visit(self, node: CoreNode) -> None:
        op, values = self._kin.get(node.op, node.op), values_in([*node.inputs, *node.outputs])
        rule = _elementwise if op.traits.elementwise else _RULES.get(op)
        is_plain = all(getattr(v.type, "shape", None) is not None for v in values)
        is_plain = is_plain and not any(0 in _sizes(value) for value in values)
        shapes = None
        if rule and is_plain and not node.params.get("channels_last"):
            shapes = rule(self, node, *(self[value] if value else None for value in node.inputs))
        if shapes is None:
            results = (value for graph in node.subgraphs for value in graph.outputs)
            for value in (*values, *results):
                self.pin(*self[value])
            return
        for value, shape in zip(node.outputs, shapes, strict=True):
            # A size that a rule leaves as a number stays so, and is one size wherever it goes.
            own = [self.symbol(d) if isinstance(d, int) and d > 1 else d for d in shape]
            self.pin(*(new for new, old in zip(own, shape, strict=True) if new is not old))
            self.match(*zip(self._shapes.setdefault(value, own), own, strict=True))

    def _join(self, ours: Iterable[Any], theirs: Iterable[Any]) -> None:
        for a, b in zip(values_in(ours), values_in(theirs), strict=False):
            self.match(*zip(self._shapes.setdefault(a, self[b]), self[b], strict=False))

    def _join_calls(self, steps: Sequence[Step]) -> None:
        """One function serves all calls of a module, and one body all iterations of a loop."""
        for step in steps:
            if isinstance(step, Call):
                callee = self._tree[step.path]
                if isinstance(callee, Module) and (own := callee.forward):
                    self._join([*step.inputs, *step.outputs], [*own.inputs, *own.outputs])
            elif isinstance(step, Control):
                for block in step.blocks:
                    self._join_calls(block.steps)
            elif isinstance(step, Repeat):
                has_ops = not all(isinstance(each, Call) for each in step.body.steps)
                for pair in zip(itertools.cycle(step.body.steps if has_ops else ()), step.unrolled):
                    self._join(*([*each.inputs, *each.outputs] for each in pair))  # type: ignore[union-attr]
                self._join_calls(step.unrolled)


def _sizes(value: Value) -> Shape:
    return value.shape if isinstance(value.type, TensorType) and value.has_rank else ()


def _result(node: CoreNode) -> Shape:
    return node.outputs[0].shape


def _elementwise(s: Shapes, node: CoreNode, *operands: Shape | None) -> list[Shape]:
    return [s.broadcast(_result(node), filter(None, operands))]


def _reshape(s: Shapes, node: CoreNode, x: Shape) -> list[Shape] | None:
    """Each run of axes has as many elements as before. Sizes that data tells are not followed."""
    new, result = _result(node), list[Dim]()
    if any(isinstance(dim, Expr) and dim.name and dim.low < 0 for dim in new):
        return None
    before = itertools.accumulate(map(s.number, x), operator.mul, initial=1)
    ends, start = {size: axis for axis, size in enumerate(before)}, 0
    for axis, size in enumerate(itertools.accumulate(new, operator.mul), 1):
        if size in ends:
            old, run = dims.product(x[start : ends[size]]), new[len(result) : axis]
            is_one = len(run) - run.count(1) == 1
            parts = [dim for dim in x[start : ends[size]] if dim != 1]
            known = s.merged.get(s.resolved(old), ())
            if is_one and parts[1:]:
                s.merged[s.resolved(old)] = parts
            if [s.number(dim) for dim in known] == list(run):  # It undoes an earlier reshape.
                run = known
            else:
                run = [d if d == 1 else old if is_one else s.like(d) for d in run]
            s.equate(old, dims.product(run))
            result, start = [*result, *run], ends[size]
    return [result] if len(result) == len(new) and dims.product(x[start:]) == 1 else None


def _broadcast(s: Shapes, node: CoreNode, x: Shape) -> list[Shape]:
    return [s.broadcast(_result(node), [list(map(s.like, _result(node))), x])]


def _concat(s: Shapes, node: CoreNode, *xs: Shape) -> list[Shape] | None:
    axis = node.params["axis"]
    total = sum(x[axis] for x in xs)
    result = s.broadcast(_result(node), ([*x[:axis], 1, *x[axis + 1 :]] for x in xs))
    result[axis] = total
    return [result] if s.number(total) == _result(node)[axis] else None


def _split(s: Shapes, node: CoreNode, x: Shape) -> list[Shape]:
    axis, sizes = node.params["axis"], node.params["sizes"]
    parts = [s.like(sizes[0])] * len(sizes) if len(set(sizes)) == 1 else list(map(s.like, sizes))
    s.match((x[axis], sum(parts)))
    return [[*x[:axis], part, *x[axis + 1 :]] for part in parts]


def _changing(axes_of: Callable[[CoreNode], Iterable[int]]) -> Callable[..., list[Shape]]:
    """The rule of an op whose parameters depend on the sizes of some axes, and keep the others."""

    def rule(s: Shapes, node: CoreNode, x: Shape, *others: Shape | None) -> list[Shape]:
        axes = set(axes_of(node))
        s.pin(*(x[axis] for axis in axes), *(dim for each in others for dim in each or ()))
        return [[d if i in axes else x[i] for i, d in enumerate(y.shape)] for y in node.outputs]

    return rule


def _resized_axes(node: CoreNode) -> list[int]:
    """Those of a pooling or a padding. Amounts that add up to 0 only shift."""
    pairs = enumerate(zip(values_in(node.inputs)[0].shape, _result(node), strict=True))
    return [axis for axis, (old, new) in pairs if axis > 1 or old != new]


def _reduce(_: Shapes, node: CoreNode, x: Shape) -> list[Shape]:
    axes = node.params["axes"] if "axes" in node.params else [node.params["axis"]]
    kept = (i for i in range(len(x)) if node.params["keep"] or i not in axes)
    return [[1 if axis in axes else x[axis] for axis in kept]]


def _tile(_: Shapes, node: CoreNode, x: Shape) -> list[Shape]:
    repeats = dict(zip(node.params["axes"], node.params["repeats"], strict=True))
    return [[size * repeats.get(axis, 1) for axis, size in enumerate(x)]]


def _gather(s: Shapes, node: CoreNode, x: Shape, indices: Shape) -> list[Shape]:
    s.pin(x[axis := node.params["axis"]])
    return [[*x[:axis], *indices, *x[axis + 1 :]]]


def _gather_along(s: Shapes, node: CoreNode, x: Shape, indices: Shape) -> list[Shape]:
    s.pin(x[axis := node.params["axis"]])
    s.match(*(pair for i, pair in enumerate(zip(x, indices, strict=True)) if i != axis))
    return [indices]


def _matmul(s: Shapes, node: CoreNode, x: Shape, y: Shape) -> list[Shape] | None:
    if min(len(x), len(y)) < 2:
        return None
    s.match((x[-1], y[-2]))
    return [[*s.broadcast(_result(node)[:-2], [x[:-2], y[:-2]]), x[-2], y[-1]]]


def _linear(s: Shapes, node: CoreNode, x: Shape, weight: Shape, bias: Shape | None) -> list[Shape]:
    depth, width = weight[:: -1 if node.params["transposed"] else 1]
    s.match((x[-1], depth))
    return _elementwise(s, node, [*x[:-1], width], bias)


def _packed_linear(s: Shapes, node: CoreNode, x: Shape, weight: Shape, *_: Any) -> Any:
    return [[*x[:-1], weight[0]]] if s.hold(node.inputs[1], x[-1]) else None


def _conv(s: Shapes, node: CoreNode, x: Shape, weight: Shape, bias: Shape | None) -> Any:
    groups, is_transposed = node.params["groups"], node.op is ops.conv_transpose
    width, depth = weight[1::-1] if is_transposed else weight[:2]
    if groups == 1:
        s.match((x[1], depth))
    elif is_transposed or not s.hold(node.inputs[1], x[1]):
        return None
    elif depth == 1:
        s.match((x[1], width))
    s.match(*zip([width], bias or (), strict=False))
    s.pin(*x[2:], *weight[2:])
    pairs = zip(x[2:], _result(node)[2:], strict=True)
    return [[x[0], width, *(old if s.number(old) == new else new for old, new in pairs)]]


def _per_channel(s: Shapes, _: CoreNode, x: Shape, *vectors: Shape | None) -> list[Shape]:
    s.match(*((x[1], dim) for each in vectors for dim in each or () if dim != 1))
    return [x]


def _last_axes_norm(s: Shapes, node: CoreNode, x: Shape, *affine: Shape | None) -> Any:
    return _elementwise(s, node, x, *affine) if node.params["axis"] == len(x) - 1 else None


def _attention(s: Shapes, node: CoreNode, *operands: Any) -> list[Shape]:
    query, key, value, mask = operands
    s.match((query[-1], key[-1]), (key[-2], value[-2]))
    if node.params["grouped"]:
        s.match((key[-3], value[-3]))
        key, value = ([*x[:-3], 1, *x[-2:]] for x in (key, value))
    rows = [query[:-1], [*key[:-2], 1], [*value[:-2], 1], mask[:-1] if mask else ()]
    s.match(*((key[-2], dim) for dim in (mask or ())[-1:] if dim != 1))
    return [[*s.broadcast(_result(node)[:-1], rows), value[-1]]]


def _rotary(s: Shapes, node: CoreNode, x: Shape, *tables: Shape) -> list[Shape]:
    s.pin(x[-1], *(table[-1] for table in tables))
    return [[*s.broadcast(_result(node)[:-1], [each[:-1] for each in (x, *tables)]), x[-1]]]


def _recurrent(s: Shapes, node: CoreNode, x: Shape, *others: Any) -> list[Shape] | None:
    """The matrix that reads the state tells its size. A layer makes its weights by that."""
    if not s.hold(node.inputs[3], x[-1]):
        return None
    size = others[3][1]
    s.match(*((size, state[-1]) for state in others[:2] if state))
    every, *last = (value.shape for value in node.outputs)
    s.pin(*(dim for state in (x, *others[:2]) if state for dim in state[:-1]))
    return [[*every[:2], node.params["directions"] * size], *([*y[:2], size] for y in last)]


_RULES: Mapping[AnyOp, Callable[..., Sequence[Shape] | None]] = {
    **dict.fromkeys(
        [ops.identity, ops.dropout, active_dropout, ops.stop_gradient, ops.softmax, ops.cumsum],
        _elementwise,
    ),
    **dict.fromkeys([ops.reduce_sum, ops.reduce_mean, ops.reduce_max, ops.reduce_min], _reduce),
    **dict.fromkeys([ops.argmax, ops.argmin], _reduce),
    **dict.fromkeys([ops.conv, ops.conv_transpose], _conv),
    **dict.fromkeys([ops.layer_norm, ops.rms_norm], _last_axes_norm),
    **dict.fromkeys([ops.batch_norm, ops.group_norm, ops.instance_norm], _per_channel),
    **dict.fromkeys([ops.max_pool, ops.average_pool, ops.pad], _changing(_resized_axes)),
    **dict.fromkeys([ops.strided_slice, ops.resize], _changing(lambda n: n.params["axes"])),
    ops.top_k: _changing(lambda node: [node.params["axis"]]),
    ops.transpose: lambda _, node, x: [[x[axis] for axis in node.params["perm"]]],
    ops.reshape: _reshape,
    ops.broadcast: _broadcast,
    ops.concat: _concat,
    ops.split: _split,
    ops.tile: _tile,
    ops.gather: _gather,
    ops.gather_along: _gather_along,
    ops.matmul: _matmul,
    ops.linear: _linear,
    ops.block_quantized_linear: _packed_linear,
    ops.attention: _attention,
    ops.rotary: _rotary,
    **dict.fromkeys([channel_prelu, active_batch_norm], _per_channel),
    embedding: lambda _, __, indices, weight: [[*indices, weight[1]]],
    recurrent: _recurrent,
}
