from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import visnet
from visnet.layout.arrange import compute_layout
from visnet.layout.edges import build_channel_edges
from visnet.layout.geometry import Box, Camera, compute_segment_distances
from visnet.layout.inputs import LayoutInput, ViewMode
from visnet.layout.label_text import format_title
from visnet.layout.panels import Heatmap
from visnet.layout.receptive_fields import compute_receptive_fields
from visnet.model.element import ElementRef

CANVAS_SIZES = [(804, 390), (804, 640), (1500, 800)]


def build_layout_input(text, view=ViewMode.GRAPH):
    return LayoutInput.from_network(visnet.load(text).network, view=view)


@st.composite
def generate_branching_networks(draw):
    lines, names = ["n0 = input 6x9x2"], ["n0"]
    for number in range(1, draw(st.integers(3, 26))):
        sources = draw(st.lists(st.sampled_from(names[-6:]), min_size=1, max_size=2, unique=True))
        op = "conv 2 3x3 same relu" if len(sources) == 1 else "add"
        lines.append(f"n{number} = {op} from {' '.join(sources)}")
        names.append(f"n{number}")
    return " | ".join(lines)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(generate_branching_networks(), st.sampled_from(CANVAS_SIZES))
def test_every_layer_input_has_an_edge_that_crosses_no_layer_box(text, size):
    diagram = compute_layout(build_layout_input(text), *size)
    layer_pairs = {(source, layer.name) for layer in diagram.layout_input.graph for source in layer.inputs}
    assert {(layer_edge.source, layer_edge.target) for layer_edge in diagram.layer_edges} == layer_pairs
    layer_boxes = [layer_box.box for layer_box in diagram.layer_boxes.values()]
    assert not any(first.intersects(second) for first, second in combinations(layer_boxes, 2))
    for layer_edge in diagram.layer_edges:
        for ends in pairwise(layer_edge.points):
            segment_box = Box.from_points(ends)
            assert not any(segment_box.intersects(layer_box.expand(-0.5)) for layer_box in layer_boxes)


@pytest.mark.parametrize("view", ViewMode)
@pytest.mark.parametrize(
    "text",
    [
        "mnist-cnn",
        "input 9x31x3 | conv 7 2x4 same relu | avgpool 2 | conv 37 3x3 | flatten | dense 33 softmax",
        "input 5x5x1 | conv 1 4x4 same stride 2 | flatten | dropout 0.2 | dense 2",
        "input 5000 | dense 20 relu | dense 900 tanh | dense 1",
        "input 6x3 | lstm 5 | gru 7 twobias | rnn 2 last | dense 1",
    ],
)
def test_every_element_has_its_own_cell_inside_its_layer_box(text, view):
    diagram = compute_layout(build_layout_input(text, view), 804, 640)
    diagram, graph, rng = diagram.untruncated or diagram, diagram.layout_input.graph, np.random.default_rng(0)
    for name, layer_box in diagram.layer_boxes.items():
        assert all(layer_box.frame.expand(0.01).contains_box(panel.outer_box) for panel in layer_box.panels)
        for tensor in [None, *graph.weight_shapes[name]]:
            size = int(np.prod(ElementRef(name, (), tensor).get_array_shape(graph)))
            panels = diagram.list_panels(name, tensor)
            assert panels or view is not ViewMode.GRAPH or diagram.find_bundle(ElementRef(name, (), tensor))
            for panel in panels:
                for flat_index in [0, size - 1, *rng.integers(size, size=8).tolist()]:
                    assert diagram.hit_test_panel(*panel.find_box(flat_index).center) == (panel, flat_index)


def test_a_first_dense_layer_has_weights_in_the_shape_of_the_image():
    (weights,) = compute_layout(build_layout_input("input 6x10x1 | flatten | dense 3"), 804, 640).list_panels(
        "output", "weight"
    )
    assert isinstance(weights, Heatmap)
    pixels = weights.compute_boxes(np.arange(60) * 3 + 1)[:, :2].reshape(6, 10, 2)
    positions = (pixels - pixels[0, 0]) / weights.cell_size
    np.testing.assert_allclose(positions, np.stack(np.meshgrid(range(10), range(6)), axis=-1), atol=1e-6)


@pytest.mark.parametrize("index", [(0, 0, 0), (1, 2, 1), (3, 4, 2)])
def test_a_receptive_field_is_where_pytorch_finds_a_gradient(index):
    text = "input 17x21x2 | conv 4 3x5 same | avgpool 2 | last = conv 3 3x3 same stride 2"
    image = torch.ones(1, 2, 17, 21, requires_grad=True)
    first = torch.nn.functional.conv2d(image, torch.ones(4, 2, 3, 5), padding="same")
    pooled = torch.nn.functional.pad(torch.nn.functional.avg_pool2d(first, 2), (0, 1, 0, 1))
    last = torch.nn.functional.conv2d(pooled, torch.ones(3, 4, 3, 3), stride=2)
    gradients = torch.autograd.grad(last[0, index[2], index[0], index[1]], [image, first])
    fields = compute_receptive_fields(build_layout_input(text).graph, ElementRef("last", index))
    for name, gradient in zip(["input", "conv"], gradients, strict=True):
        nonzero = np.nonzero(gradient[0].permute(1, 2, 0).numpy())
        assert fields[name] == tuple(range(axis.min(), axis.max() + 1) for axis in nonzero)


def test_zooming_keeps_the_point_under_the_pointer():
    camera = Camera(1.3, 20, -40)
    assert camera.with_zoom(90, (300, 200)).unmap_point(300, 200) == pytest.approx(
        camera.unmap_point(300, 200)
    )


def test_channel_edges_are_separate_for_pooling_and_joined_for_convolution():
    diagram = compute_layout(
        build_layout_input("input 9x9x1 | a = conv 3 2x2 | b = maxpool 2 | c = conv 5 2x2"), 804, 640
    )
    into_pool, into_conv = (build_channel_edges(*map(diagram.layer_boxes.get, pair)) for pair in ("ab", "bc"))
    assert diagram.is_linear
    assert (len(into_pool.lines), len(into_pool.arrows)) == (0, 3)
    assert (len(into_conv.lines), len(into_conv.arrows)) == (3 + 1, 5)
    for kernel, (_, (x, y)) in enumerate(into_conv.arrows):
        assert diagram.list_panels("c", "weight")[0].hit_test(x + 4, y - 9) % 5 == kernel


def test_the_distance_between_segments_is_that_of_their_nearest_points():
    """Integer coordinates make many segments parallel, touching or of zero length."""
    first, second = np.random.default_rng(0).integers(-2, 3, (2, 400, 2, 2)).astype(float)
    fraction = np.linspace(0, 1, 101)[:, None]
    a, b = (each[:, :1] + fraction * (each[:, 1:] - each[:, :1]) for each in (first, second))
    nearest = np.linalg.norm(a[:, :, None] - b[:, None], axis=-1).min(axis=(1, 2))
    np.testing.assert_allclose(compute_segment_distances(first, second), nearest, atol=0.04)


def test_a_long_keras_name_has_abbreviated_variants():
    graph = build_layout_input("input 4x4x1 | max_pooling2d_1 = maxpool 2").graph
    assert format_title(graph.output, is_node_link=False) == ("max_pooling2d_1", "max_pool_1", "pool_1")


def test_a_wide_sequence_has_tall_cells_that_are_hit_at_their_corners():
    diagram = compute_layout(build_layout_input("input 12 int | embedding 9 128 | dense 9"), 804, 640)
    (values,) = diagram.list_panels("embedding", None)
    box = values.find_box(flat_index := 11 * 128 + 5)
    assert box.height > 2 * box.width
    assert box.bottom == pytest.approx(values.box.bottom)
    assert values.hit_test(box.x + box.width * 0.9, box.y + box.height * 0.9) == flat_index
