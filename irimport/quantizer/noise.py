"""The signal-to-noise ratio."""

from __future__ import annotations

import math

import numpy as np

from irimport.ir import Array


class Noise:
    """Adds up the squares of a signal and of its error."""

    def __init__(self) -> None:
        self._signal = self._noise = 0.0

    def add(self, actual: Array, expected: Array) -> Noise:
        """Count two more arrays. An infinity that both have is left out."""
        if actual.shape != expected.shape:
            self._noise = math.inf
            return self
        actual, expected = (np.ravel(each).astype(np.float64) for each in (actual, expected))
        kept = np.isfinite(expected) | ((actual != expected) & ~np.isnan(actual + expected))
        with np.errstate(all="ignore"):
            signal, error = expected[kept], actual[kept] - expected[kept]
            self._signal += float(signal @ signal)
            self._noise += float(np.nan_to_num(error @ error, nan=math.inf, posinf=math.inf))
        return self

    @property
    def ratio(self) -> float:
        """Of the signal to the noise, in dB."""
        if not self._noise:
            return math.inf
        share = self._signal / self._noise
        return 10 * math.log10(share) if share > 0 else -math.inf
