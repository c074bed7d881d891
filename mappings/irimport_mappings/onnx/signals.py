"""Fourier transforms, window functions and the mel filter bank."""

import math

from irimport import Dim, DType, Value, dims, ops
from irimport_mappings.common.axes import with_axis
from irimport_mappings.onnx.family import new_family

rules = new_family()


def _transformed(x: Value, axis: int, length: Dim, inverse: bool, onesided: bool) -> Value:
    """`ops.fft`, which has to know whether its operand is complex."""

    def with_parts(count: int) -> list[Value]:
        numbers = ops.reshape(x, shape=(*x.shape[:-1], count))
        return [ops.fft(numbers, axis=axis, length=length, inverse=inverse, onesided=onesided)]

    if isinstance(x.shape[-1], int):
        return with_parts(x.shape[-1])[0]
    return ops.switch(x.shape[-1], (1, 2), with_parts, "the size of the last axis")[0]


@rules.lower("DFT")
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: bool,
    onesided: bool,
) -> Value:
    def along(axis: int) -> Value:
        natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
        length = ops.as_dim(dft_length) if dft_length else natural
        return _transformed(x, axis, length, inverse, onesided)

    return with_axis(axis or ops.constant(-2), x.rank, along)


@rules.lower("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: bool,
) -> Value:
    if signal.rank == 2:  # Exporters leave out the last axis of a real signal.
        signal = ops.unsqueeze(signal, 2)
    _, samples, _ = signal.shape
    length = ops.as_dim(frame_length) if frame_length else window.size if window else samples
    step = ops.as_dim(frame_step)
    ops.require(ops.as_value(step) > 0, "the step of an STFT is not positive")
    ops.require(ops.as_value(length) <= samples, "a frame of an STFT is longer than the signal")
    count = dims.maximum((samples - length) // dims.maximum(step, 1) + 1, 0)
    indices = ops.unsqueeze(ops.iota(size=count) * step, 1) + ops.iota(size=length)
    # In float32 the weak bins of a steady signal cancel to exactly 0, and their phase is then 0/0.
    frames = ops.gather(ops.cast(signal, dtype=DType.FLOAT64), indices, axis=1)
    if window is not None:
        ops.require_equal(window.size, length, "the window must be as long as a frame")
        frames = frames * ops.cast(ops.reshape(window, shape=(length, 1)), dtype=DType.FLOAT64)
    spectra = _transformed(frames, 2, length, inverse=False, onesided=onesided)
    return ops.cast(spectra, dtype=signal.dtype)


def _cosine_sum(size: Value, periodic: bool, dtype: DType, *coefficients: float) -> Value:
    """The window whose element n is the sum of `coefficients[k] * cos(2 pi k n / period)`."""
    length = ops.as_dim(size)
    real = DType.FLOAT64 if dtype is DType.FLOAT64 else DType.FLOAT32
    period = ops.as_value(length if periodic else length - 1, real)
    angles = ops.cast(ops.iota(size=length), dtype=real) * (math.tau / period)
    window = ops.as_value(coefficients[0], real)
    for multiple, coefficient in enumerate(coefficients[1:], 1):
        window = window + coefficient * ops.cos(angles * multiple)
    return ops.cast(window, dtype=dtype)


@rules.lower("HannWindow")
def hann_window(size: Value, *, periodic: bool, output_datatype: DType) -> Value:
    return _cosine_sum(size, periodic, output_datatype, 0.5, -0.5)


@rules.lower("HammingWindow")
def hamming_window(
    size: Value,
    *,
    periodic: bool,
    output_datatype: DType,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Value:
    """The defaults here are the fixed coefficients of the versions that lack the attributes."""
    return _cosine_sum(size, periodic, output_datatype, alpha, -beta)


@rules.lower("BlackmanWindow")
def blackman_window(size: Value, *, periodic: bool, output_datatype: DType) -> Value:
    return _cosine_sum(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@rules.lower("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: DType,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and are rounded down to whole bins.

    The specification leaves the spacing open. Its test data and onnxruntime take `bands + 2` steps
    from edge to edge, so the last corner falls one step short of the upper edge.
    """
    bands, length = ops.as_dim(num_mel_bins), ops.as_dim(dft_length)
    rate, low, high = (
        ops.cast(ops.reshape(scalar, shape=()), dtype=DType.FLOAT64)
        for scalar in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    low, high = ops.log1p(low / 700), ops.log1p(high / 700)  # Mels, up to a factor that cancels.
    steps = ops.cast(ops.iota(size=bands + 2), dtype=DType.FLOAT64)
    hertz = 700 * ops.expm1(low + steps * ((high - low) / (bands + 2)))
    corners = ops.floor(hertz * (length + 1) / rate)
    ops.require((corners >= 0) & (corners <= length // 2 + 1), "an edge is outside the spectrum")
    left, peak, right = (ops.narrow(corners, 0, start, bands) for start in range(3))
    bins = ops.unsqueeze(ops.cast(ops.iota(size=length // 2 + 1), dtype=DType.FLOAT64), 1)
    rising = 1 - (peak - bins) / ops.maximum(peak - left, 1)
    falling = 1 - (bins - peak) / ops.maximum(right - peak, 1)
    return ops.cast(ops.maximum(ops.minimum(rising, falling), 0), dtype=output_datatype)
