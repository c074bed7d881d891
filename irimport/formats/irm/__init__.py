"""The .irm file: a core graph and its weights in a safetensors container (docs/irm-format.md)."""

from irimport.formats.irm.reader import check_weights, read_irm
from irimport.formats.irm.writer import write_irm

__all__ = ["check_weights", "read_irm", "write_irm"]
