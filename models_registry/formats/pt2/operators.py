"""The operators that a graph may call. None of them touches a file, the network or Python objects."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

# Each name stands for all its overloads, and for its in-place form.
ATEN = frozenset(
    """
    abs acos add addbmm addcdiv addcmul addmm addmv asin atan atan2 baddbmm bitwise_and bitwise_not bitwise_or
    bitwise_xor bmm ceil clamp clamp_max clamp_min clip cos cosh cross deg2rad div divide dot einsum erf erfc exp
    exp2 expm1 floor floor_divide fmod frac hypot inner lerp log log10 log1p log2 logaddexp logit matmul maximum
    minimum mm mul multiply mv nan_to_num neg negative outer pow reciprocal remainder round rsqrt rsub sgn sign sin
    sinh sqrt square sub subtract tan tensordot true_divide trunc xlogy __and__ __or__ __xor__ __iand__ __ior__

    all any eq equal ge greater gt isclose isfinite isin isinf isnan le less logical_and logical_not logical_or
    logical_xor lt masked_fill masked_scatter masked_select ne nonzero where

    amax amin aminmax argmax argmin argsort bucketize cdist _cdist_forward cosine_similarity count_nonzero cummax
    cumprod cumsum diff kthvalue linalg_norm linalg_vector_norm logsumexp max mean median min nanmean nansum norm
    pairwise_distance prod searchsorted sort std std_mean sum topk var var_mean

    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_sigmoid_forward
    log_softmax _log_softmax mish prelu _prelu_kernel relu relu6 rrelu selu sigmoid silu softmax _softmax
    _safe_softmax softplus softshrink tanh threshold

    bilinear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution embedding
    embedding_bag _embedding_bag _embedding_bag_forward_only gru gru_cell linear lstm lstm_cell one_hot rnn_relu
    rnn_relu_cell rnn_tanh rnn_tanh_cell scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu
    _native_multi_head_attention _transformer_encoder_layer_fwd

    batch_norm group_norm instance_norm layer_norm native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training native_group_norm native_layer_norm
    rms_norm _weight_norm alpha_dropout dropout feature_alpha_dropout feature_dropout native_dropout

    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d affine_grid_generator avg_pool1d avg_pool2d
    avg_pool3d channel_shuffle col2im grid_sampler grid_sampler_2d im2col max_pool1d max_pool2d max_pool3d
    max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices pixel_shuffle pixel_unshuffle
    upsample_bicubic2d upsample_bilinear2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d upsample_trilinear3d

    constant_pad_nd pad reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d

    alias as_strided broadcast_tensors broadcast_to cat chunk clone column_stack concat concatenate contiguous copy
    detach diag diag_embed diagonal expand expand_as flatten flip gather hstack index index_add index_copy index_fill
    index_put index_select lift_fresh_copy meshgrid moveaxis movedim mT narrow numpy_T permute repeat
    repeat_interleave reshape reshape_as roll rot90 scatter scatter_add scatter_reduce select select_scatter slice
    slice_scatter split split_with_sizes squeeze stack swapaxes swapdims t take_along_dim tensor_split tile to
    _to_copy transpose tril triu type_as unbind unflatten unfold unsafe_chunk unsafe_split _unsafe_view unsqueeze view
    view_as vstack

    angle complex conj fft_fft fft_fft2 fft_ifft fft_ifft2 fft_irfft fft_irfft2 fft_rfft fft_rfft2 hann_window imag
    real stft view_as_complex view_as_real

    arange empty empty_like eye fill full full_like linspace new_empty new_full new_ones new_zeros ones ones_like
    scalar_tensor zero zeros zeros_like bernoulli normal rand rand_like randn randn_like

    item _local_scalar_dense sym_numel sym_size
    """.split()  # noqa: SIM905
)
# Export's own checks that the inputs are like its examples.
IGNORED = frozenset(
    f"torch.ops.aten.{name}"
    for name in (
        "_assert_async.msg",
        "_assert_scalar.default",
        "_assert_tensor_metadata.default",
        "sym_constrain_range.default",
        "sym_constrain_range_for_size.default",
    )
)
_ARITHMETIC = "add and_ eq floordiv ge gt le lt mod mul ne neg or_ pos sub truediv"
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    "_operator.pow": lambda base, power: base**power if abs(power) <= 64 else math.nan,
    "math.trunc": math.trunc,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch._sym_sqrt": math.sqrt,
}


def find_operator(target: str) -> Callable[..., Any] | None:
    if target in _ON_SIZES:
        return _on_numbers(_ON_SIZES[target])
    prefix, _, overload = target.rpartition(".")
    namespace, _, name = prefix.rpartition(".")
    if namespace != "torch.ops.aten" or not (name in ATEN or name.removesuffix("_") in ATEN):
        return None
    packet = getattr(torch.ops.aten, name, None)
    if packet is None or overload not in packet.overloads():
        return None
    found = getattr(packet, overload)
    # TorchScript adds overloads on strings, lists and dictionaries under the same names.
    return found if torch._C._dispatch_has_kernel(found.name()) else None


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*sizes: Any) -> Any:
        if not all(isinstance(size, int | float) and abs(size) < 2**64 for size in sizes):
            raise TypeError("arithmetic on sizes was given something else")
        return function(*sizes)

    return checked
