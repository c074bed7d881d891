"""The .irm file: a core graph and its weights in a safetensors container (docs/irm-format.md)."""

from irimport.storage.reader import read_irm
from irimport.storage.writer import write_irm

__all__ = ["read_irm", "write_irm"]
