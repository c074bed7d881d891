"""Resizing along one axis or two. What the kernels would do otherwise is decomposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import writes
from irimport.ir import Dim, TensorType, dims

_NEAREST_FORMS = ("asymmetric", "half_pixel", "align_corners")


def _changes(node: Any) -> dict[int, tuple[Dim, Dim, float | None]]:
    """The old size, the new one and the scale, for each axis that does not stay as it is."""
    x, how = node.inputs[0], node.params
    rows = zip(how["axes"], how["sizes"], how["scales"] or [None] * len(how["axes"]), strict=True)
    found = {axis: (x.shape[axis], size, scale) for axis, size, scale in rows}
    return {
        a: found[a]
        for a in sorted(found)
        if found[a][0] != found[a][1] or found[a][2] not in (None, 1)
    }


def _is_ratio(old: Dim, new: Dim, scale: float | None) -> bool:
    """The kernels take their scales from the sizes."""
    if scale is None:
        return True
    if isinstance(old, int) and isinstance(new, int):
        return bool(np.float32(scale) == np.float32(new) / np.float32(old or 1))
    return float(scale).is_integer() and new == old * int(scale)


def _picks_alike(how: Any, form: str, old: Dim, new: Dim, scale: float | None) -> bool:
    """Whether the kernel, with the coordinates `form`, takes the elements that the node does."""
    if not (isinstance(old, int) and isinstance(new, int)):
        factor = next((n for n in range(1, 65) if new == old * n), None)
        repeats = (how["mode"], how["coordinates"]) in (
            ("floor", "asymmetric"),
            ("half_up", "half_pixel"),
            ("half_down", "half_pixel"),
        )
        if factor is None or not repeats or not _is_ratio(old, new, scale):
            return False
        return form == "half_pixel" or (form == "asymmetric" and not factor & (factor - 1))
    if not old or not new:
        return False
    params = {**how, "axes": [0], "sizes": [new], "scales": scale and [scale]}
    wanted = ops.resize.compute(np.arange(old), **params)  # type: ignore[misc]
    ends = form == "align_corners" and new > 1
    step = np.float32(old - ends) / np.float32(new - ends)
    places = (np.arange(new, dtype=np.float32) + np.float32(0.5 * (form == "half_pixel"))) * step
    taken = np.floor(places.astype(float) + 0.5 * (form == "align_corners"))
    return bool((np.minimum(taken, old - 1) == wanted).all())


def _form(node: Any) -> str | None:
    """The coordinates with which a kernel does what `node` does, if any."""
    how, changes = node.params, _changes(node)
    if not changes or max(changes) - min(changes) > 1 or how["mode"] == "cubic":
        return None
    if how["mode"] == "linear":
        is_exact = how["coordinates"] == "align_corners" or all(
            _is_ratio(*c) for c in changes.values()
        )
        return how["coordinates"] if is_exact else None
    fitting = (f for f in _NEAREST_FORMS if all(_picks_alike(how, f, *c) for c in changes.values()))
    return next(fitting, None)


@writes(ops.resize, when=lambda node: _form(node) is not None)
def _(out: Writer, x: Term, *, mode: str, **_: Any) -> Term:
    """The axes before those that change are the batch, and the later ones the channels."""
    form, axes = _form(out.node), list(_changes(out.node))

    def as_image(shape: Sequence[Dim]) -> Sequence[Dim]:
        if len(shape) == 4 and set(axes) <= {1, 2}:
            return shape
        sizes = [*[1] * (2 - len(axes)), *(shape[axis] for axis in axes)]
        return [dims.product(shape[: axes[0]]), *sizes, dims.product(shape[axes[-1] + 1 :])]

    shape = as_image(out.result.shape)
    y = out.emit(
        "RESIZE_BILINEAR" if mode == "linear" else "RESIZE_NEAREST_NEIGHBOR",
        TensorType(x.dtype, shape),
        out.reshaped(x, as_image(x.shape)),
        out.sizes.vector(shape[1:3]),
        align_corners=form == "align_corners",
        half_pixel_centers=form == "half_pixel",
    )
    return out.reshaped(y, out.result.shape)
