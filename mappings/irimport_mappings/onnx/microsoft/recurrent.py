"""The LSTM that onnxruntime's dynamic quantizer writes."""

from collections.abc import Callable, Sequence

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx import recurrent
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.indexing import reverse_sequence
from irimport_mappings.onnx.microsoft.quantization import dynamic_quantize_matmul

rules = new_family()


@rules.lower("com.microsoft::DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    *,
    direction: recurrent.Direction = "forward",
    input_forget: bool = False,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
) -> list[Value]:
    """The whole input is quantized once, and the hidden state of the whole batch at each step."""
    if (w.rank, r.rank) != (3, 3):
        raise OperandError(f"W and R must have rank 3, but are {w.type} and {r.type}")

    def run(one: recurrent.Sweep) -> Sequence[Value]:
        def layer(bias: Value | None, *stacks: Value) -> Callable[[Value], Value]:
            codes, scale, zero = (ops.squeeze(ops.narrow(s, 0, one.number, 1), 0) for s in stacks)
            return lambda rows: dynamic_quantize_matmul(rows, codes, scale, zero, bias)

        inward = layer(one.bias, w, w_scale, w_zero_point)
        around = layer(one.recurrent_bias, r, r_scale, r_zero_point)
        update = recurrent.lstm_update(one, clip, input_forget)

        def cell(given: Value, h: Value, c: Value) -> list[Value]:
            return update(given + around(h), c)

        if one.lengths is None:
            given = inward(one.x)
            return ops.recur(cell, given, one.state, None, one.reverse)

        # Items share a scale, so it matters which steps go together: all start at once, in either
        # direction, and an item that has ended counts as zeros. A last column tells if it has.
        def cell_of_some(given: Value, h: Value, c: Value) -> list[Value]:
            given, counts = ops.pieces(given, 1, [given.shape[1] - 1, 1])
            return cell(given, h * counts, c)

        lengths = ops.cast(one.lengths, dtype=DType.INT64)

        def turned(steps: Value) -> Value:
            if not one.reverse:
                return steps
            return reverse_sequence(steps, lengths, batch_axis=1, time_axis=0)

        times = ops.unsqueeze(ops.iota(size=one.x.shape[0]), 1, 2)
        seen = ops.select(times < ops.reduce_max(lengths, axes=[0]), one.x, 0)
        given = turned(inward(seen))
        counts = ops.cast(times <= ops.unsqueeze(lengths, 1), dtype=given.dtype)
        given = ops.concat(given, ops.reshape(counts, shape=(*given.shape[:2], 1)), axis=2)
        outputs, *last = ops.recur(cell_of_some, given, one.state, lengths, False)
        return turned(outputs), *last

    functions = recurrent.lstm_functions(activations, activation_alpha, activation_beta, direction)
    operands = x, ops.move_axis(w, 1, 2), ops.move_axis(r, 1, 2), b, sequence_lens, p
    initial = [initial_h, initial_c]
    return recurrent.layer(run, 4, operands, initial, functions, direction, hidden_size, False)
