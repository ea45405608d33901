"""Translators for Keras's convolution, pooling, padding and resizing layers, in one and two dimensions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder import movement, spatial
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.spatial import AxisPads, WindowSpec
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.layer_call import LayerCall, Translator
from visnet.formats.keras.ops_layers import apply_configured_activation, pass_through
from visnet.ops import Resize, TimeMean
from visnet.ops.window import WindowAxis


def _is_channels_first(call: LayerCall) -> bool:
    return bool(call.get("data_format") == "channels_first")


def _create_spatial_translator(
    translate: Callable[[LayerCall, SymbolicTensor], SymbolicTensor],
) -> Translator:
    """Wrap `translate`, whose input and output are channels last, for either `data_format`."""

    def translate_any_format(call: LayerCall) -> SymbolicTensor:
        if not _is_channels_first(call):
            return apply_configured_activation(call, translate(call, call.x))
        z = translate(call, call.x.move_axis(1, -1))
        return apply_configured_activation(call, z.move_axis(-1, 1))

    return translate_any_format


def _get_per_axis(call: LayerCall, key: str, default: Sequence[int] | int = 1) -> list[int]:
    return [int(each) for each in np.broadcast_to(call.get(key, default), call.x.rank - 2)]


def _build_window(call: LayerCall, x: SymbolicTensor, kernel: Sequence[int]) -> WindowSpec:
    dilation = _get_per_axis(call, "dilation_rate")
    extents = [(size - 1) * rate for size, rate in zip(kernel, dilation, strict=True)]
    padding: str | AxisPads = call.get_choice("padding", "valid", "same", "causal", "full")
    if padding == "causal":
        padding = [(extent, 0) for extent in extents]
    elif padding == "full":
        padding = [(extent, extent) for extent in extents]
    elif padding == "same" and call.version.backend == "theano":
        padding = [(extent - extent // 2, extent // 2) for extent in extents]
    return WindowSpec.from_input(x, kernel, _get_per_axis(call, "strides"), padding, dilation)


def _convert_kernel(call: LayerCall, stored: Array) -> Array:
    """Convert `stored` to [*kernel, depth, filters], for cross-correlation."""
    if call.version.major == 1 and call.x.rank == 3:
        stored = stored.squeeze(1)
    elif call.version.major == 1 and _is_channels_first(call):
        stored = stored.transpose(2, 3, 1, 0)
    return np.flip(stored, tuple(range(stored.ndim - 2))) if call.version.backend == "theano" else stored


def _translate_conv(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    stored, bias = call.unpack_weights(True, call.get("use_bias", True))
    window = _build_window(call, x, _get_per_axis(call, "kernel_size"))
    return spatial.convolve(x, window, _convert_kernel(call, stored), bias, call.get("groups", 1))


def _convolve_depthwise(
    call: LayerCall, x: SymbolicTensor, stored: Array, bias: Array | None
) -> SymbolicTensor:
    """`stored` is [*kernel, channels, depth_multiplier]."""
    call.get_choice("groups", 1)
    kernel = _convert_kernel(call, stored)
    weight = kernel.reshape(*kernel.shape[:-2], 1, -1)
    return spatial.convolve(x, _build_window(call, x, kernel.shape[:-2]), weight, bias, x.shape[-1])


def _translate_depthwise(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    return _convolve_depthwise(call, x, *call.unpack_weights(True, call.get("use_bias", True)))


def _translate_separable(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    depthwise, pointwise, bias = call.unpack_weights(True, True, call.get("use_bias", True))
    x, ones = _convolve_depthwise(call, x, depthwise, None), [1] * (x.rank - 2)
    x.layer.label += ".depthwise"
    return spatial.convolve(x, WindowSpec.from_input(x, ones, ones, "valid"), pointwise, bias)


def _translate_conv_transpose(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    call.get_choice("output_padding", None)
    call.get_choice("groups", 1)
    if call.version.backend == "theano":
        raise UnsupportedOpError("from Theano")
    stored, bias = call.unpack_weights(True, call.get("use_bias", True))
    stride, dilation = _get_per_axis(call, "strides"), _get_per_axis(call, "dilation_rate")
    crop = []
    for size, kernel, step, rate in zip(x.shape[1:-1], stored.shape[:-2], stride, dilation, strict=True):
        forward = WindowAxis.with_same_padding(size * step, kernel, step, rate)
        uncovered = max(0, step - forward.span)
        is_same = call.get_choice("padding", "valid", "same") == "same"
        crop.append((forward.pad_before, forward.pad_after - uncovered) if is_same else (0, -uncovered))
    return spatial.convolve_transposed(x, stored.swapaxes(-1, -2), bias, stride, crop, dilation)


def _translate_pool(call: LayerCall, x: SymbolicTensor, *, is_max: bool) -> SymbolicTensor:
    padding, kernel = call.get_choice("padding", "valid", "same"), _get_per_axis(call, "pool_size", 2)
    if padding == "same" and call.version.backend == "theano":
        raise UnsupportedOpError("with Theano's same padding")
    return spatial.pool(
        x, WindowSpec.from_input(x, kernel, _get_per_axis(call, "strides", kernel), padding), is_max=is_max
    )


def _translate_global_pool(call: LayerCall, *, is_max: bool) -> SymbolicTensor:
    if call.mask:
        call.get_choice("data_format", "channels_last")
        mean = call.x.apply_op(TimeMean(int(call.mask.value)), None, call.mask.source)
        return mean.reshape((1, 1, -1)) if call.get("keepdims") else mean
    axes = range(2, call.x.rank) if _is_channels_first(call) else range(1, call.x.rank - 1)
    return spatial.reduce_axes(call.x, axes, is_max=is_max, keepdims=call.get("keepdims", False))


def _translate_pad_or_crop(call: LayerCall, x: SymbolicTensor, *, key: str, sign: int) -> SymbolicTensor:
    setting, axes = np.array(call.get_required(key)), x.rank - 2
    pads = setting.reshape(axes, 2) if setting.size == 2 * axes else np.broadcast_to(setting, (2, axes)).T
    return movement.pad(x, dict(enumerate((sign * pads).tolist(), 1)))


def _resize(
    call: LayerCall, x: SymbolicTensor, size: Sequence[int], scale: Sequence[int] | None = None
) -> SymbolicTensor:
    """Keras's backends agree only on bilinear interpolation, and on repeating pixels."""
    method = call.get_choice("interpolation", "nearest", "bilinear")
    if method == "nearest" and np.mod(size, x.shape[1:-1]).any():
        raise UnsupportedOpError("with nearest interpolation by a fractional factor")
    if method == "bilinear" and (call.version.major, call.version.minor) < (2, 4):
        raise UnsupportedOpError("with bilinear interpolation before Keras 2.4")
    return spatial.resize(x, Resize(method=method), size, scale)


def _translate_upsample(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    factors = _get_per_axis(call, "size", 2)
    return _resize(call, x, np.multiply(x.shape[1:-1], factors).tolist(), factors)


def _translate_resizing(call: LayerCall, x: SymbolicTensor) -> SymbolicTensor:
    size = call.get_required("height"), call.get_required("width")
    if x.shape[1:-1] == size:
        return pass_through(call, x)
    call.read_keys.update(("fill_mode", "fill_value"))  # They apply only to `pad_to_aspect_ratio`.
    return _resize(call, x, size)


_TRANSLATORS_BY_RANK: dict[str, Translator] = {
    "Conv{}D": _create_spatial_translator(_translate_conv),
    "DepthwiseConv{}D": _create_spatial_translator(_translate_depthwise),
    "SeparableConv{}D": _create_spatial_translator(_translate_separable),
    "Conv{}DTranspose": _create_spatial_translator(_translate_conv_transpose),
    "MaxPooling{}D": _create_spatial_translator(partial(_translate_pool, is_max=True)),
    "AveragePooling{}D": _create_spatial_translator(partial(_translate_pool, is_max=False)),
    "GlobalMaxPooling{}D": partial(_translate_global_pool, is_max=True),
    "GlobalAveragePooling{}D": partial(_translate_global_pool, is_max=False),
    "ZeroPadding{}D": _create_spatial_translator(partial(_translate_pad_or_crop, key="padding", sign=1)),
    "Cropping{}D": _create_spatial_translator(partial(_translate_pad_or_crop, key="cropping", sign=-1)),
    "UpSampling{}D": _create_spatial_translator(_translate_upsample),
}
TRANSLATORS = {name.format(axes): each for name, each in _TRANSLATORS_BY_RANK.items() for axes in (1, 2)}
TRANSLATORS["Resizing"] = _create_spatial_translator(_translate_resizing)
