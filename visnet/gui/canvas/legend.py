"""The legend under the diagram (color bars and notes on omissions), and the text of the hover readout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from PySide6.QtGui import QColor, QLinearGradient

from visnet.analysis.filters import list_convolutions
from visnet.explanation.steps import Phase
from visnet.formatting import MINUS, format_number
from visnet.gui.canvas.edges import compute_drawn_fraction
from visnet.gui.canvas.heatmaps import shows_numbers
from visnet.gui.canvas.painter import LEFT, MIN_FONT_SIZE, RIGHT, CanvasPainter, measure_text
from visnet.gui.canvas.scene import ColorMappedArray, Scene, TensorKind
from visnet.gui.canvas.symbols import SHORT_GRADIENT_PREFIX
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import ColorMap
from visnet.layout.geometry import Box
from visnet.layout.inputs import ViewMode
from visnet.layout.label_text import (
    LabelVariants,
    describe_kernel_shape,
    format_dimensions,
    format_shape_list,
)
from visnet.layout.panels import ActivationStage, Heatmap, SummaryKind
from visnet.model.architecture_text import format_layer
from visnet.model.element import ElementRef
from visnet.ops import LINEAR

HEIGHT = 28.0
FONT_SIZE = 11
COLOR_BAR_WIDTH, UNNUMBERED_BAR_WIDTH = 112.0, 70.0


def paint_legend(painter: CanvasPainter, scene: Scene, strip: Box, note: Sequence[str] = ()) -> None:
    """Draw the color bars on the right, and the longest variant of `note` that fits beside them.

    In a narrow strip the bars lose their numbers, and then those on the left are omitted.
    """
    right, bars = strip.right - 12, _list_color_bars(scene)
    full_width = sum(_get_bar_width(each) + measure_text(kind.value, FONT_SIZE) + 22 for kind, each in bars)
    if full_width > strip.width:
        bars = [(kind, None) for kind, _ in bars]
    for kind, mapped_array in reversed(bars):
        width = _get_bar_width(mapped_array)
        if right - width - measure_text(kind.value, FONT_SIZE) - 10 < strip.x:
            break
        box = Box(right - width, strip.y, width, strip.height)
        placeholder = ColorMappedArray(np.zeros(0, np.float32), kind, kind.get_color_map(scene.theme), 0)
        paint_color_bar(painter, scene.theme, box, mapped_array or placeholder, FONT_SIZE - 1)
        painter.draw_text(
            box.x - 6,
            box.center[1],
            "change" if scene.shows_change else kind.value,
            FONT_SIZE,
            scene.theme.text,
            RIGHT,
        )
        right = box.x - measure_text(kind.value, FONT_SIZE) - 22
    note_box = Box(strip.x + 10, strip.y, right - strip.x - 6, strip.height)
    painter.draw_caption(note_box, note, FONT_SIZE, scene.theme.muted, LEFT)


def _get_bar_width(mapped_array: ColorMappedArray | None) -> float:
    return COLOR_BAR_WIDTH if mapped_array else UNNUMBERED_BAR_WIDTH


def _list_color_bars(scene: Scene) -> list[tuple[TensorKind, ColorMappedArray | None]]:
    """Limits differ between layers, so a bar has numbers only for the focused layer, or for edges."""
    focus = scene.hover or (scene.position.step.element if scene.position else scene.selection)
    if filter_ref := scene.diagram.layout_input.filter_ref:
        focus = focus if focus and focus.layer in scene.diagram.layer_boxes else ElementRef(filter_ref.layer)
    mapped_arrays: dict[TensorKind, ColorMappedArray | None] = {}
    view = scene.diagram.layout_input.view
    if view is not ViewMode.MAPS:
        mapped_arrays[TensorKind.WEIGHTS] = None
    if view is not ViewMode.KERNELS:
        mapped_arrays[TensorKind.ACTIVATIONS] = None
    if scene.has_reversed_edges or scene.phase is Phase.UPDATE:
        mapped_arrays[TensorKind.GRADIENTS] = None
    static_scene = replace(scene, position=None, direction="forward")
    edges = [
        name
        for name, bundle in scene.diagram.bundles.items()
        if bundle.weighted and scene.diagram.layout_input.is_node_link
    ]
    candidates = [
        each.get_displayed_array(name, "weight").new for name in edges[:1] for each in (static_scene, scene)
    ]
    if focus:
        panel = scene.diagram.find_value_panel(focus.layer, ActivationStage.PRE_ACTIVATION)
        tensor = focus.tensor or "weight"
        contents: list[ActivationStage | str] = (
            [tensor] if tensor in scene.network.weights[focus.layer] else []
        )
        contents += [panel.content] if panel else []
        partial_arrays = [
            each.get_displayed_array(focus.layer, content)
            for content in contents[::-1]
            for each in (static_scene, scene)
        ]
        candidates += [
            mapped_array
            for partial_array in partial_arrays
            for mapped_array in (partial_array.old, partial_array.new)
        ]
    mapped_arrays |= {
        mapped_array.kind: mapped_array
        for mapped_array in candidates
        if mapped_array and mapped_array.kind in mapped_arrays
    }
    return list(mapped_arrays.items())


def paint_color_bar(
    painter: CanvasPainter, theme: Theme, box: Box, mapped_array: ColorMappedArray, size: float
) -> None:
    """Draw a color bar labeled with its limits. A limit of 0 shows only the signs."""
    size = round(size)
    if size < MIN_FONT_SIZE:
        return
    limit = f"{mapped_array.limit:.2g}" if not 10 <= mapped_array.limit < 1e4 else f"{mapped_array.limit:.0f}"
    limit = limit.replace("e-0", f"e{MINUS}").replace("e-", f"e{MINUS}").replace("e+0", "e")
    low, high = (MINUS + limit, limit) if mapped_array.limit else (MINUS, "+")
    if box.width - measure_text(low + high, size) < 24:
        low, high = "", f"±{limit}"
    left, right = box.x + measure_text(low, size) + 3 * bool(low), box.right - measure_text(high, size) - 3
    y = box.center[1]
    if right - left >= 10:
        gradient = QLinearGradient(left, 0, right, 0)
        gradient.setStops(_get_gradient_stops(mapped_array.color_map))
        painter.set_pen(None)
        painter.qpainter.setBrush(gradient)
        painter.qpainter.drawRect(
            *(round(each) for each in (left, y - size * 0.35, right - left, size * 0.7))
        )
        painter.draw_text(box.x, y, low, size, theme.muted, LEFT)
    painter.draw_caption(box, (high,), size, theme.muted, RIGHT)


@cache
def _get_gradient_stops(color_map: ColorMap) -> list[tuple[float, QColor]]:
    return [(index / (len(color_map.stops) - 1), QColor(stop)) for index, stop in enumerate(color_map.stops)]


def describe_omissions(scene: Scene, zoom: float, interactive: bool = True) -> LabelVariants:
    """Describe the most important omission at `zoom`, and how to reveal it."""
    diagram = scene.diagram

    def format_note(message: str, hint: str) -> LabelVariants:
        return (f"{message}. {hint}", message, hint) if interactive else (message,)

    if diagram.is_placeholder:
        return (f"Laying out {len(scene.graph.layers):,} layers…",)
    if scene.shows_change:
        has_changed = any(
            scene.network.weights[name]["weight"].any() for name in list_convolutions(scene.graph)
        )
        if not has_changed:
            return format_note("No kernel has changed since the start", "Press Train.")
        return (
            "Each weight minus its value at the start, on the scale under its layer",
            "Change since the start",
        )
    if filter_ref := diagram.layout_input.filter_ref:
        (slices,) = diagram.list_panels(filter_ref.layer, "weight")
        if isinstance(slices, Heatmap) and slices.is_truncated:
            return format_note("The channels that contribute most", "Click a cell for its arithmetic.")
        return ("Click a cell for its arithmetic.",) * interactive
    if scene.shows_blocks(zoom):
        return format_note(
            f"{len(diagram.layer_boxes)} layers, each with its most active feature map", "Zoom in for more."
        )
    if groups := diagram.layout_input.collapsed.groups:
        count = sum(len(group.layers) for group in groups.values())
        has_stacks = not groups.keys().isdisjoint(diagram.layer_boxes)
        hint = "Double-click a stack to expand it." if has_stacks else "Expand them in the Layers panel."
        return format_note(f"{count:,} of {len(scene.graph.layers):,} layers are collapsed", hint)
    if diagram.truncated_counts and scene.recording:
        omitted = "; no pre-activations or large weights" * diagram.layout_input.is_compact
        note = "The maps that contribute most to the next layer"
        return (
            *format_note(note + omitted, "Zoom in for all.")[:1],
            *format_note(note, "Zoom in for all.")[:1],
            *format_note("The strongest maps only", "Zoom in for all."),
        )
    if diagram.truncated_counts or (diagram.untruncated and not diagram.layout_input.is_compact):
        return format_note("Only the first channels are shown", "Zoom in for all.")
    if diagram.untruncated:
        return format_note("Pre-activations and large weights are omitted", "Zoom in for all.")
    heatmaps = [
        panel
        for layer_box in diagram.layer_boxes.values()
        for panel in layer_box.panels
        if isinstance(panel, Heatmap)
    ]
    summaries = {heatmap.summary for heatmap in heatmaps if heatmap.shows_summary(zoom)}
    if SummaryKind.LARGEST_SLICE in summaries:
        return format_note("A stack shows the kernel's largest slice", "Click one to open it.")
    if SummaryKind.HISTOGRAM in summaries:
        return format_note("A large matrix is shown as a histogram", "Zoom in for its cells.")
    if (fraction := compute_drawn_fraction(scene)) < 1:
        return format_note(
            f"The largest {fraction:.0%} of the weights", "Point at a neuron for all its edges."
        )
    labels = (
        bundle.place_all_labels(zoom, scene.label_length)
        for bundle in diagram.bundles.values()
        if bundle.weighted
    )
    if not all(each and each.placed.all() for each in labels):
        return format_note("Not every weight is labeled", "Zoom in, or point at a neuron.")
    if interactive and diagram.layout_input.view is ViewMode.MAPS and diagram.layout_input.is_compact:
        return format_note("Pooled maps are omitted", "Click a map to open its filter.")
    if scene.shows_all_gradients and diagram.layout_input.is_node_link:
        is_short = scene.symbols.gradient_prefix == SHORT_GRADIENT_PREFIX
        return ("δ is ∂L/∂z, and ∂w is ∂L/∂w", "∂w is ∂L/∂w") if is_short else ("δ is ∂L/∂z",)
    if interactive and not all(
        shows_numbers(each, zoom, scene.get_displayed_array(each.layer, each.content).new)
        for each in heatmaps
    ):
        return ("Zoom in for the numbers.",)
    return ()


def describe_viewport(scene: Scene, view: Box) -> LabelVariants:
    """Name the heatmap at the center of `view`, if its title has scrolled out of sight."""
    layer_box = scene.diagram.hit_test_layer(*view.center)
    heatmaps = [each for each in layer_box.panels if isinstance(each, Heatmap)] if layer_box else []
    heatmap = next(
        (each for each in heatmaps if each.box.contains_point(*view.center) and not each.color_stride), None
    )
    if layer_box is None or heatmap is None or view.y < layer_box.frame.y:
        return ()
    name = str(ElementRef(heatmap.layer, (), heatmap.tensor))
    if heatmap.content is ActivationStage.PRE_ACTIVATION:
        return (f"{name}, pre-activation", name)
    if heatmap.tensor is None:
        return (name,)
    shape = scene.network.weights[heatmap.layer][heatmap.tensor].shape
    return f"{name} {format_shape_list(shape)}", name


def format_readout(scene: Scene, element: ElementRef) -> list[str]:
    """The element's name, then one line for each of its values known at this playback position."""
    layer, lines = scene.graph[element.layer], [scene.symbols.get_name(element) or str(element)]
    if not element.index:
        lines += [format_layer(layer), format_dimensions(scene.graph.shapes[element.layer])]
        if layer.op.is_convolution:
            lines.append(describe_kernel_shape(scene.graph.weight_shapes[layer.name]["weight"]))
        return lines
    flat_index = element.to_flat_index(scene.graph)
    if element.is_intermediate(scene.graph):
        return lines
    if element.tensor:
        mapped_array = scene.get_displayed_array(element.layer, element.tensor).get_array(flat_index)
        mapped_arrays = {"": scene.get_weights(element.layer, element.tensor)} | (
            {"updated": mapped_array} if mapped_array else {}
        )
    else:
        activation = layer.activation.spec.title
        stages = (
            {"": ActivationStage.ACTIVATION}
            if layer.activation == LINEAR
            else {"pre-activation": ActivationStage.PRE_ACTIVATION, activation: ActivationStage.ACTIVATION}
        )
        found = {
            name: scene.get_values(element.layer, stage).get_array(flat_index)
            for name, stage in stages.items()
        }
        mapped_array = scene.get_gradients(element.layer, ActivationStage.PRE_ACTIVATION).get_array(
            flat_index
        )
        found["gradient"] = (
            mapped_array if mapped_array and mapped_array.kind is TensorKind.GRADIENTS else None
        )
        mapped_arrays = {name: mapped_array for name, mapped_array in found.items() if mapped_array}
    for name, each in mapped_arrays.items():
        if name == "updated" and each.array is mapped_arrays[""].array:
            continue
        name = "change" if scene.shows_change else name
        title = "gradient" if each.kind is TensorKind.GRADIENTS else name
        lines.append(f"{title} {format_number(each.get_value(flat_index), scene.decimals)}".strip())
    return lines
