"""Fourier transforms. The core op has the two parts of each number in a last axis."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from irimport import Dim, DType, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.complex_numbers import view_as_complex, view_as_real
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.padding import pad
from irimport_mappings.aten.promotion import floats, is_complex
from irimport_mappings.aten.slices import unfold

rules = RuleSet("pt2")

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None


def _pairs(x: Value) -> Value:
    return view_as_real(x) if is_complex(x.dtype) else ops.unsqueeze(floats(x)[0], -1)


def _transformed(
    x: Value,
    dim: Sequence[int],
    lengths: Sequence[Dim] | None,
    roots: int,
    *,
    inverse: bool,
    onesided: bool,
) -> Value:
    """The transform along `dim`, divided so many times by the root of the number of points.

    It is the last of `dim` that may have only one side.
    """
    axes, y = ops.normalize_axes(dim, x.rank), _pairs(x)
    lengths = lengths or [x.shape[axis] for axis in axes]
    steps = list(zip(axes, lengths, strict=True))
    for axis, length in steps if inverse else reversed(steps):
        y = ops.fft(
            y, axis=axis, length=length, inverse=inverse, onesided=onesided and axis == axes[-1]
        )
    if excess := 2 * inverse - roots:  # The core's inverse divides by the number itself.
        y = y * ops.power(ops.as_value(dims.product(lengths), y.dtype), excess / 2)
    return ops.squeeze(y, -1) if inverse and onesided else view_as_complex(y)


@lower(rules, "_fft_r2c prims::fft_r2c")
def fft_r2c(x: Value, *, dim: Sequence[int], normalization: int = 0, onesided: bool) -> Value:
    return _transformed(x, dim, None, normalization, inverse=False, onesided=onesided)


@lower(rules, "_fft_c2r prims::fft_c2r")
def fft_c2r(x: Value, *, dim: Sequence[int], normalization: int = 0, last_dim_size: Dim) -> Value:
    lengths = [*(x.shape[axis] for axis in dim[:-1]), last_dim_size]
    return _transformed(x, dim, lengths, normalization, inverse=True, onesided=True)


@lower(rules, "_fft_c2c prims::fft_c2c")
def fft_c2c(x: Value, *, dim: Sequence[int], normalization: int = 0, forward: bool) -> Value:
    return _transformed(x, dim, None, normalization, inverse=not forward, onesided=False)


def _add_transforms(name: str, *, inverse: bool, onesided: bool) -> None:
    @lower(rules, f"fft_{name}2 fft_{name}n")
    def fftn(
        x: Value,
        *,
        s: Sequence[Dim] | None = None,
        dim: Sequence[int] | None = None,
        norm: Norm = None,
    ) -> Value:
        axes = range(-len(s) if s else -x.rank, 0) if dim is None else dim
        own = [x.shape[axis] for axis in axes]
        if inverse and onesided:
            own[-1] = 2 * (own[-1] - 1)
        lengths = [old if new == -1 else new for old, new in zip(own, s or own, strict=True)]
        roots = 1 if norm == "ortho" else 2 * (inverse != (norm == "forward"))
        return _transformed(x, axes, lengths, roots, inverse=inverse, onesided=onesided)

    @lower(rules, f"fft_{name}")
    def fft(x: Value, *, n: Dim | None = None, dim: int, norm: Norm = None) -> Value:
        return fftn(x, s=None if n is None else [n], dim=[dim], norm=norm)


_add_transforms("fft", inverse=False, onesided=False)
_add_transforms("ifft", inverse=True, onesided=False)
_add_transforms("rfft", inverse=False, onesided=True)
_add_transforms("irfft", inverse=True, onesided=True)


def _window(window: Value | None, length: int | None, n_fft: int, dtype: DType) -> Value:
    """The window in the middle of a frame."""
    window = window or ops.full([length or n_fft], 1, dtype)
    spare = n_fft - window.shape[0]
    return ops.pad(window, before=[spare // 2], after=[spare - spare // 2])


@lower(rules, "stft stft.center")
def stft(
    x: Value,
    window: Value | None = None,
    *,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    center: bool = False,
    pad_mode: Literal["constant", "reflect", "replicate", "circular"] = "reflect",
    normalized: bool,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    if center:
        x = pad(x, pad=[n_fft // 2] * 2, mode=pad_mode)
    elif align_to_window:
        x = pad(x, pad=[(n_fft - (win_length or n_fft)) // 2] * 2, mode=pad_mode)
    frames = unfold(x, dimension=-1, size=n_fft, step=hop_length or n_fft // 4)
    frames = frames * _window(window, win_length, n_fft, x.dtype)
    spectra = fft_r2c(
        frames, dim=[-1], normalization=int(normalized), onesided=onesided is not False
    )
    spectra = ops.move_axis(spectra, -1, -2)
    return spectra if return_complex else view_as_real(spectra)


@lower(rules, "istft")
def istft(
    spectra: Value,
    window: Value | None = None,
    *,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    center: bool,
    normalized: bool,
    onesided: bool | None = None,  # noqa: ARG001 (a real signal follows from one side)
    length: int | None = None,
    return_complex: bool,
) -> Value:
    """The windowed frames are added up, and divided by the sum of the windows' squares."""
    hop, count = hop_length or n_fft // 4, spectra.shape[-1]
    frames = fft_c2r(spectra, dim=[-2], normalization=2 - normalized, last_dim_size=n_fft)
    shares = ops.unsqueeze(_window(window, win_length, n_fft, frames.dtype), 1)
    total, start = n_fft + hop * (count - 1), n_fft // 2 * center
    size = total - 2 * start if length is None else dims.minimum(length, total - start)

    def added(x: Value) -> Value:
        columns = ops.reshape(x, shape=[dims.product(x.shape[:-2]), 1, n_fft, count])
        y = ops.fold(columns, sizes=[total], window=[n_fft], strides=[hop], dilations=[1])
        return ops.reshape(ops.narrow(y, 2, start, size), shape=[*x.shape[:-2], size])

    if return_complex:
        raise UnsupportedError("only a real signal is supported. Pass return_complex=False")
    signal = added(frames * shares) / added(ops.broadcast(shares * shares, shape=[n_fft, count]))
    return signal if length is None else pad(signal, pad=[0, length - size])
