"""One filter of a convolution as a sum over its input channels, and the change of kernels in training."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from visnet.analysis.view_state import ViewOptions, ViewState
from visnet.arrays import Floats
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.ops import Conv

FILTER_VIEW, KERNELS_VIEW = "filter", "kernels"


class FilterRef(NamedTuple):
    layer: str
    channel: int
    """The filter's index, which is that of its output channel."""

    @classmethod
    def from_element(cls, graph: Graph, element: ElementRef | None) -> FilterRef | None:
        """The filter that a weight, bias or value of a convolution belongs to."""
        is_in_filter = element and element.index and graph[element.layer].op.is_convolution
        return cls(element.layer, element.index[-1]) if element and is_in_filter else None

    @classmethod
    def from_options(cls, graph: Graph, options: ViewOptions) -> FilterRef | None:
        """Invalid options give the first convolution and the nearest filter. None without a convolution."""
        if not (layers := list_convolutions(graph)):
            return None
        layer, channel = str(options.get("layer")), options.get("filter")
        layer = layer if layer in layers else layers[0]
        return cls(
            layer, min(max(channel, 0), graph.shapes[layer][-1] - 1) if isinstance(channel, int) else 0
        )

    def to_options(self) -> ViewOptions:
        return {"layer": self.layer, "filter": self.channel}

    def get_op(self, graph: Graph) -> Conv:
        op = graph[self.layer].op
        assert isinstance(op, Conv)
        return op

    def find_input_channels(self, graph: Graph) -> range:
        """The channels of the layer's input that this filter reads: all, unless it is grouped."""
        depth = graph.shapes[graph[self.layer].inputs[0]][-1]
        return self.get_op(graph).find_input_channels(depth, range(self.channel, self.channel + 1))


def list_convolutions(graph: Graph) -> list[str]:
    return [layer.name for layer in graph if layer.op.is_convolution]


def compute_channel_terms(recording: Recording, filter_ref: FilterRef) -> Floats:
    """[row, column, depth]: each input channel convolved with its slice of the filter's kernel.

    Their sum over the depth, plus the bias, is the filter's pre-activation.
    """
    graph = recording.network.graph
    image, channels = (
        recording.after[graph[filter_ref.layer].inputs[0]],
        filter_ref.find_input_channels(graph),
    )
    window = filter_ref.get_op(graph).build_window(image.shape)
    rows, columns = window.rows, window.columns
    padding = (rows.pad_before, rows.pad_after), (columns.pad_before, columns.pad_after), (0, 0)
    padded = np.pad(image[..., channels.start : channels.stop], padding)
    windows = sliding_window_view(padded, (rows.span, columns.span), axis=(0, 1))
    windows = windows[:: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    kernel = recording.network.weights[filter_ref.layer]["weight"][..., filter_ref.channel]
    terms: Floats = np.einsum("yxcij,ijc->yxc", windows, kernel)
    return terms


def shows_kernel_change(view_state: ViewState) -> bool:
    return view_state.view == KERNELS_VIEW and view_state.options.get(KERNELS_VIEW, {}).get("change") is True


@lru_cache(maxsize=1)
def subtract_kernels(network: Network, start: Network) -> Network | None:
    """`network` with each convolution's tensors minus those of `start`. None if their shapes differ."""
    layers = list_convolutions(network.graph)
    if not layers or any(
        network.graph.weight_shapes[each] != start.graph.weight_shapes.get(each) for each in layers
    ):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        changes = {
            layer: {
                name: array - start.weights[layer][name] for name, array in network.weights[layer].items()
            }
            for layer in layers
        }
    return replace(network, weights={**network.weights, **changes})
