"""The values of a TermPanel: the terms that the input channels contribute to one filter."""

from dataclasses import dataclass, replace

import numpy as np

from visnet.arrays import Array, Indices
from visnet.gui.canvas.channel_selection import FilterSelection
from visnet.gui.canvas.scene import PartialArray, Scene
from visnet.layout.panels import ActivationStage, TermPanel
from visnet.model.element import ElementRef


@dataclass(frozen=True)
class PartialTerms(PartialArray):
    """While stepping, a term appears with the pre-activation that it is part of."""

    channel: int = 0

    def is_new(self, indices: Indices | int) -> Array:
        if self.new is None or self.mask is None:
            return super().is_new(indices)
        positions = indices // self.new.array.shape[-1]
        return super().is_new(positions * self.mask.stage.channel_count + self.channel)


def get_displayed_terms(scene: Scene, panel: TermPanel) -> PartialArray:
    selection, filter_ref = scene.channel_selection, scene.diagram.layout_input.filter_ref
    assert isinstance(selection, FilterSelection) and filter_ref
    values = scene.get_values(filter_ref.layer, ActivationStage.PRE_ACTIVATION)
    if values.new is None:
        return values
    limit = scene.color_limits.term_limit if panel.color_bar_box else values.new.limit
    terms = replace(values.new, array=selection.append_sums(scene.diagram), limit=limit)
    return PartialTerms(terms, None, values.mask, filter_ref.channel)


def find_output_element(scene: Scene, panel: TermPanel, flat_index: int) -> ElementRef:
    """The element of the convolution whose sum includes the term at `flat_index`."""
    filter_ref = scene.diagram.layout_input.filter_ref
    assert filter_ref
    row, column = divmod(flat_index // panel.axes[0].size, panel.axes[1].columns)
    return ElementRef(filter_ref.layer, (row, column, filter_ref.channel))


def list_term_locations(scene: Scene, element: ElementRef) -> list[tuple[TermPanel, int]]:
    """The panel and flat index of each displayed term of `element`."""
    if element.tensor or scene.diagram.layout_input.filter_ref != (element.layer, element.index[-1]):
        return []
    position = int(np.ravel_multi_index(element.index[:2], scene.graph.shapes[element.layer][:2]))
    return [
        (panel, position * panel.axes[0].size + index)
        for panel in scene.diagram.layer_boxes[element.layer].panels
        if isinstance(panel, TermPanel)
        for index in panel.axes[0].displayed_indices
    ]
