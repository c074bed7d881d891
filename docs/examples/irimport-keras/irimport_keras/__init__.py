"""A Keras 3 target for irimport, built with the kit. docs/targets.md is its tutorial."""

from irimport_keras.target import KERAS

__all__ = ["KERAS"]
