"""An op that came after the first release says so, since released targets do not know it."""

from irimport import ops

FIRST_RELEASE = """
absent absolute acos acosh add argmax argmin argsort asin asinh atan atan2 atanh attention
average_pool batch_norm bit_and bit_not bit_or bit_xor bitcast broadcast cast ceil change_case check
chunks clip concat conv conv_transpose cos cosh count_ngrams cumprod cumsum decode_image dequantize
det div elu equal erf exp expm1 fft floor format_number from_dims gather gather_along gelu gru
identity if iota is_nan is_present layer_norm leaky_relu less less_equal linear log log1p
log_cumsum_exp log_softmax look_up lstm map_items matmul max_pool maximum minimum mod mul neg
nonzero pad parse_number power present_value quantize random_normal random_uniform read_dims
reduce_max reduce_mean reduce_min reduce_prod reduce_sum regex_match relu rem reshape resize
rms_norm rnn round_even scatter scatter_add scatter_reduce select sequence sequence_at
sequence_concat sequence_erase sequence_insert sequence_length shape_of shift_left shift_right
sigmoid sign silu sin sinh softmax softplus sqrt strided_slice string_concat string_split sub tan
tanh tokenize top_k transpose while zip_maps
"""


def test_only_the_ops_of_the_first_release_have_its_version():
    assert [name for name, op in ops.core_ops().items() if op.version == 1] == FIRST_RELEASE.split()


def test_every_later_op_decomposes():
    later = [op for op in ops.core_ops().values() if op.version > 1]
    assert [op for op in later if op.decompose is None] == []
