"""The core op set, and the shorthands that rules and decompositions are written in.

Each family's module lists what it offers in its own `__all__`. docs/core-ops.md describes them.
"""

from irimport.core.op import CORE_OPS as _CORE_OPS
from irimport.ops.catalogue import *
from irimport.ops.containers.maps import *
from irimport.ops.containers.optionals import *
from irimport.ops.containers.sequences import *
from irimport.ops.control.flow import *
from irimport.ops.control.loops import *
from irimport.ops.control.specialization import *
from irimport.ops.math.arithmetic import *
from irimport.ops.math.casts import *
from irimport.ops.math.cumulative import *
from irimport.ops.math.derivatives import *
from irimport.ops.math.einsum import *
from irimport.ops.math.fourier import *
from irimport.ops.math.logic import *
from irimport.ops.math.products import *
from irimport.ops.math.random import *
from irimport.ops.math.ranges import *
from irimport.ops.math.reductions import *
from irimport.ops.math.transcendental import *
from irimport.ops.nn.activations import *
from irimport.ops.nn.attention import *
from irimport.ops.nn.channel_normalization import *
from irimport.ops.nn.convolution import *
from irimport.ops.nn.decoder import *
from irimport.ops.nn.grid_sample import *
from irimport.ops.nn.images import *
from irimport.ops.nn.normalization import *
from irimport.ops.nn.pooling import *
from irimport.ops.nn.recurrent import *
from irimport.ops.nn.regions import *
from irimport.ops.nn.resize import *
from irimport.ops.nn.suppression import *
from irimport.ops.nn.training import *
from irimport.ops.nn.windows import *
from irimport.ops.quantized.arithmetic import *
from irimport.ops.quantized.blocks import *
from irimport.ops.quantized.convolution import *
from irimport.ops.quantized.pooling import *
from irimport.ops.quantized.products import *
from irimport.ops.quantized.quantization import *
from irimport.ops.quantized.requantization import *
from irimport.ops.tensor.constants import *
from irimport.ops.tensor.indexing import *
from irimport.ops.tensor.movement import *
from irimport.ops.tensor.padding import *
from irimport.ops.tensor.scatter import *
from irimport.ops.tensor.search import *
from irimport.ops.tensor.tiles import *
from irimport.ops.tensor.weights import *
from irimport.ops.text.numerals import *
from irimport.ops.text.strings import *
from irimport.ops.text.tokens import *

_CORE_OPS.update(sorted((op.name, op) for op in tuple(vars().values()) if isinstance(op, Op)))  # noqa: F405
