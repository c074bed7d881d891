"""The builtin operators. The schema has their options, but neither their inputs nor their versions.

A row holds an operator, its newest version in LiteRT 2.4, its table of options (or `-`) and its
inputs. `?` marks an optional input, `*` any number of them, and `!` a variable that it updates.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import attrs

from irimport.formats.tflite.options import option_definitions
from irimport.ir import AttributeDef, IROpDef, OperandDef

_GATES = ("input", "forget", "cell", "output")


def _lstm_weights(prefix: str = "") -> str:
    names = [
        *(f"{source}_to_{gate}" for source in ("input", "recurrent") for gate in _GATES),
        *(f"cell_to_{gate}" for gate in _GATES if gate != "cell"),
        *(f"{gate}_bias" for gate in _GATES),
        "projection",
        "projection_bias",
    ]
    return " ".join(f"{prefix}{name}?" for name in names)


_LSTM = f"input {_lstm_weights()} hidden!? cell!? " + " ".join(f"{g}_norm?" for g in _GATES)
_BIDIRECTIONAL_LSTM = (
    f"input {_lstm_weights('fw_')} {_lstm_weights('bw_')} fw_hidden! fw_cell! bw_hidden! bw_cell! "
    "aux_input? " + " ".join(f"{way}_aux_to_{gate}?" for way in ("fw", "bw") for gate in _GATES)
)
_RNN = "weights recurrence bias hidden!"
_BIDIRECTIONAL_RNN = (
    "input fw_weights fw_recurrence fw_bias fw_hidden! bw_weights bw_recurrence bw_bias bw_hidden! "
    "aux_input? fw_aux_weights? bw_aux_weights?"
)
_SUPPRESSION = "boxes scores max_output_size iou_threshold score_threshold"

_ROWS = f"""
ABS 5 - x
ADD 6 AddOptions x y
ADD_N 1 - inputs*
ARG_MAX 3 ArgMaxOptions input axis
ARG_MIN 3 ArgMinOptions input axis
ASSIGN_VARIABLE 1 - value
ATAN2 1 - y x
AVERAGE_POOL_2D 3 Pool2DOptions input
BATCH_MATMUL 5 BatchMatMulOptions x y
BATCH_TO_SPACE_ND 4 - input block_shape crops
BIDIRECTIONAL_SEQUENCE_LSTM 3 BidirectionalSequenceLSTMOptions {_BIDIRECTIONAL_LSTM}
BIDIRECTIONAL_SEQUENCE_RNN 3 BidirectionalSequenceRNNOptions {_BIDIRECTIONAL_RNN}
BITCAST 1 - x
BITWISE_XOR 1 - x y
BROADCAST_ARGS 1 - first second
BROADCAST_TO 5 - input shape
BUCKETIZE 1 BucketizeOptions input
CALL_ONCE 1 CallOnceOptions state*
CAST 10 CastOptions x
CEIL 1 - x
COMPLEX_ABS 1 - x
CONCATENATION 7 ConcatenationOptions inputs*
CONV_2D 8 Conv2DOptions input filter bias?
CONV_3D 1 Conv3DOptions input filter bias?
CONV_3D_TRANSPOSE 1 Conv3DOptions output_shape filter input bias?
COS 2 - x
CUMSUM 1 CumsumOptions input axis
DENSIFY 1 - x
DEPTHWISE_CONV_2D 7 DepthwiseConv2DOptions input filter bias?
DEPTH_TO_SPACE 2 DepthToSpaceOptions input
DEQUANTIZE 10 - x
DILATE 1 - input dilations padding_value
DIV 2 DivOptions x y
DYNAMIC_UPDATE_SLICE 6 - input update start
ELU 1 - x
EMBEDDING_LOOKUP 6 - ids table block_scales?
EMBEDDING_LOOKUP_SPARSE 1 EmbeddingLookupSparseOptions ids indices dense_shape weights table
EQUAL 5 - x y
EXP 2 - x
EXPAND_DIMS 1 - input axis
FAKE_QUANT 2 FakeQuantOptions x
FILL 5 - shape value
FLOOR 1 - x
FLOOR_DIV 3 - x y
FLOOR_MOD 2 - x y
FULLY_CONNECTED 16 FullyConnectedOptions input filter bias? block_scales?
GATHER 8 GatherOptions input indices
GATHER_ND 6 - input indices
GELU 3 GeluOptions x
GREATER 3 - x y
GREATER_EQUAL 3 - x y
HARD_SWISH 1 - x
HASHTABLE_LOOKUP 1 - lookup keys values
IF 1 IfOptions condition inputs*
IMAG 1 - x
L2_NORMALIZATION 2 L2NormOptions input
L2_POOL_2D 1 Pool2DOptions input
LEAKY_RELU 2 LeakyReluOptions x
LESS 3 - x y
LESS_EQUAL 2 - x y
LOCAL_RESPONSE_NORMALIZATION 1 LocalResponseNormalizationOptions input
LOG 2 - x
LOGICAL_AND 1 - x y
LOGICAL_NOT 1 - x
LOGICAL_OR 1 - x y
LOGISTIC 3 - x
LOG_SOFTMAX 2 - input
LSH_PROJECTION 1 LSHProjectionOptions seeds input weights?
LSTM 4 LSTMOptions {_LSTM}
MATRIX_DIAG 1 - diagonal
MATRIX_SET_DIAG 1 - input diagonal
MAXIMUM 4 - x y
MAX_POOL_2D 3 Pool2DOptions input
MEAN 3 ReducerOptions input axes
MINIMUM 4 - x y
MIRROR_PAD 3 MirrorPadOptions input paddings
MUL 8 MulOptions x y
MULTINOMIAL 1 RandomOptions logits count
NEG 1 - x
NON_MAX_SUPPRESSION_V4 1 - {_SUPPRESSION}
NON_MAX_SUPPRESSION_V5 1 - {_SUPPRESSION} sigma
NOT_EQUAL 4 - x y
ONE_HOT 1 OneHotOptions indices depth on_value off_value
PACK 5 PackOptions inputs*
PAD 6 - input paddings value?
PADV2 6 - input paddings value?
POW 1 - x y
PRELU 1 - x alpha
QUANTIZE 6 - x
RANDOM_STANDARD_NORMAL 1 RandomOptions shape
RANDOM_UNIFORM 1 RandomOptions shape
RANGE 2 - start limit delta
RANK 1 - input
READ_VARIABLE 1 - content?
REAL 1 - x
REDUCE_ALL 1 ReducerOptions input axes
REDUCE_ANY 1 ReducerOptions input axes
REDUCE_MAX 3 ReducerOptions input axes
REDUCE_MIN 3 ReducerOptions input axes
REDUCE_PROD 2 ReducerOptions input axes
REDUCE_WINDOW 1 ReduceWindowOptions input initial window strides dilations
RELU 3 - x
RELU6 3 - x
RELU_0_TO_1 1 - x
RELU_N1_TO_1 1 - x
RESHAPE 1 ReshapeOptions input shape?
RESIZE_BILINEAR 4 ResizeBilinearOptions input size
RESIZE_NEAREST_NEIGHBOR 4 ResizeNearestNeighborOptions input size
REVERSE_SEQUENCE 1 ReverseSequenceOptions input lengths
REVERSE_V2 4 - input axes
RFFT2D 1 - input lengths
RIGHT_SHIFT 1 - x y
RNN 3 RNNOptions input {_RNN}
ROUND 1 - x
RSQRT 3 - x
SCATTER_ND 1 - indices updates shape
SEGMENT_SUM 1 - input ids
SELECT 4 - condition x y
SELECT_V2 2 - condition x y
SHAPE 1 ShapeOptions input
SIGN 2 - x
SIN 2 - x
SKIP_GRAM 1 SkipGramOptions sentence
SLICE 8 - input begin size
SOFTMAX 4 SoftmaxOptions input
SPACE_TO_BATCH_ND 4 - input block_shape paddings
SPACE_TO_DEPTH 2 SpaceToDepthOptions input
SPARSE_TO_DENSE 3 SparseToDenseOptions indices shape values default
SPLIT 5 SplitOptions axis input
SPLIT_V 3 SplitVOptions input sizes axis
SQRT 2 - x
SQUARE 1 - x
SQUARED_DIFFERENCE 2 - x y
SQUEEZE 2 SqueezeOptions input
STABLEHLO_COMPOSITE 1 StableHLOCompositeOptions inputs*
STRIDED_SLICE 8 StridedSliceOptions input begin end strides
SUB 5 SubOptions x y
SUM 2 ReducerOptions input axes
SVDF 4 SVDFOptions input feature_weights time_weights bias? memory!
TANH 3 - x
TILE 3 - input multiples
TOPK_V2 3 - input k
TRANSPOSE 9 - input perm
TRANSPOSE_CONV 5 TransposeConvOptions output_shape filter input bias?
UNIDIRECTIONAL_SEQUENCE_LSTM 4 UnidirectionalSequenceLSTMOptions {_LSTM}
UNIDIRECTIONAL_SEQUENCE_RNN 3 SequenceRNNOptions input {_RNN}
UNIQUE 1 UniqueOptions input
UNPACK 6 UnpackOptions input
UNSORTED_SEGMENT_MAX 1 - input ids count
UNSORTED_SEGMENT_MIN 1 - input ids count
UNSORTED_SEGMENT_PROD 1 - input ids count
UNSORTED_SEGMENT_SUM 1 - input ids count
VAR_HANDLE 1 VarHandleOptions
WHERE 2 - condition
WHILE 1 WhileOptions inputs*
ZEROS_LIKE 1 - x
"""


BLOCKWISE_INPUTS = {"EMBEDDING_LOOKUP": (1, 2), "FULLY_CONNECTED": (1, 3)}
"""Where an operator may have a weight that is quantized in blocks, and where its scales.

In a file the weight itself points to those. In a model they are the node's last input.
"""


@attrs.frozen
class Definition(IROpDef):
    """One version of a builtin. Versions differ in the types that they take, not in meaning.

    Attributes:
        options: The name of its table of options, if that has any.
        updated: The positions of the inputs that are variables, which it updates.
    """

    name: str
    version: int
    inputs: Sequence[OperandDef]
    options: str | None
    updated: Sequence[int]
    domain: str = ""
    doc: str = ""

    @property
    def attributes(self) -> Mapping[str, AttributeDef]:
        """The options."""
        return option_definitions(self.options) if self.options else {}


@functools.cache
def builtins() -> Mapping[str, Sequence[Definition]]:
    """Every version of each operator."""
    table = {}
    for name, newest, options, *words in map(str.split, _ROWS.strip().splitlines()):
        inputs = [OperandDef(word.rstrip("!?*"), "?" in word, "*" in word) for word in words]
        updated = [position for position, word in enumerate(words) if "!" in word]
        table[name] = [
            Definition(name, version, inputs, None if options == "-" else options, updated)
            for version in range(1, int(newest) + 1)
        ]
    return table


def updated_inputs(op_type: str, count: int) -> Sequence[int]:
    """Which of its `count` inputs an operator updates where they are variables."""
    if op_type not in builtins():
        return range(count)
    if op_type == "LSTM" and count == 5:  # The basic kernel has other inputs than the full one.
        return (1, 4)
    return builtins()[op_type][0].updated
