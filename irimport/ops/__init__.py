"""The core op set, and the shorthands that rules and decompositions are written in.

Each family's module lists what it offers in its own `__all__`. docs/core-ops.md describes them.
"""

from irimport.core.op import CORE_OPS as _CORE_OPS
from irimport.ops.activations import *
from irimport.ops.arithmetic import *
from irimport.ops.block_quantization import *
from irimport.ops.casts import *
from irimport.ops.catalogue import *
from irimport.ops.channel_normalization import *
from irimport.ops.constants import *
from irimport.ops.contraction import *
from irimport.ops.control import *
from irimport.ops.convolution import *
from irimport.ops.cumulative import *
from irimport.ops.decoding import *
from irimport.ops.derivatives import *
from irimport.ops.dot_attention import *
from irimport.ops.fourier import *
from irimport.ops.images import *
from irimport.ops.indexing import *
from irimport.ops.integer_arithmetic import *
from irimport.ops.integer_convolution import *
from irimport.ops.integer_pooling import *
from irimport.ops.integer_products import *
from irimport.ops.layout import *
from irimport.ops.logic import *
from irimport.ops.loops import *
from irimport.ops.maps import *
from irimport.ops.normalization import *
from irimport.ops.numerals import *
from irimport.ops.optionals import *
from irimport.ops.padding import *
from irimport.ops.pooling import *
from irimport.ops.products import *
from irimport.ops.quantization import *
from irimport.ops.randomness import *
from irimport.ops.ranges import *
from irimport.ops.recurrent import *
from irimport.ops.reductions import *
from irimport.ops.regions import *
from irimport.ops.requantization import *
from irimport.ops.resampling import *
from irimport.ops.sampling import *
from irimport.ops.scattering import *
from irimport.ops.searching import *
from irimport.ops.sequences import *
from irimport.ops.specialization import *
from irimport.ops.strings import *
from irimport.ops.suppression import *
from irimport.ops.tiling import *
from irimport.ops.tokens import *
from irimport.ops.transcendental import *
from irimport.ops.weights import *
from irimport.ops.windows import *

_CORE_OPS.update(sorted((op.name, op) for op in tuple(vars().values()) if isinstance(op, Op)))  # noqa: F405
