"""The loss node right of the output layer, with the target node above it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from visnet.layout.geometry import Box, Coordinates
from visnet.layout.layer_boxes import HEADER_HEIGHT, LayerBox
from visnet.layout.panels import ProbabilityPanel, RowPanel

WIDTH = 140.0
"""What the nodes and their gap add to the width of the diagram."""
NODE_WIDTH, LOSS_HEIGHT, LINE_HEIGHT = 92.0, 54.0, 19.0
MIN_TARGET_GAP, MAX_TARGET_GAP = 16.0, 44.0
MAX_LISTED_VALUES = 3
"""A target with more values is summarized."""
MAX_ARROW_COUNT = 12
"""A longer output is connected to the loss by one arrow."""


@dataclass(frozen=True, eq=False)
class LossNodes:
    loss: Box
    target: Box
    edges: Coordinates
    """[edge, 2, 2]: from each output neuron, or from the whole output layer, to the loss."""

    @classmethod
    def from_outputs(cls, outputs: Sequence[LayerBox], target_size: int) -> Self:
        line_count = target_size if target_size <= MAX_LISTED_VALUES else 1
        right = max(output.box.right for output in outputs)
        starts = np.concatenate([_find_edge_starts(output) for output in outputs])
        starts = starts[starts[:, 1].argsort()]
        height, top = (
            LINE_HEIGHT * (line_count + 1) + 8,
            min(each.box.y for each in outputs) + HEADER_HEIGHT / 2,
        )
        y = max(float(starts[:, 1].mean()), top + height + MIN_TARGET_GAP + LOSS_HEIGHT / 2)
        loss = Box.from_center(right + WIDTH - NODE_WIDTH / 2, y, NODE_WIDTH, LOSS_HEIGHT)
        target = Box(loss.x, max(loss.y - MAX_TARGET_GAP - height, top), NODE_WIDTH, height)
        offsets = np.linspace(-LOSS_HEIGHT / 2, LOSS_HEIGHT / 2, len(starts) + 2)[1:-1]
        ends = np.column_stack([np.full(len(starts), loss.x), y + offsets])
        return cls(loss, target, np.stack([starts, ends], axis=1))

    @property
    def box(self) -> Box:
        return Box.from_boxes([self.loss, self.target])


def _find_edge_starts(output: LayerBox) -> Coordinates:
    rows = next((each for each in reversed(output.panels) if each.tensor is None), None)
    is_top_k = isinstance(rows, ProbabilityPanel) and rows.is_top_k
    if not isinstance(rows, RowPanel) or rows.count > MAX_ARROW_COUNT or is_top_k:
        return np.array([[output.box.right + 2, output.port_y]])
    starts = rows.compute_centers(np.arange(rows.count))
    starts[:, 0] = rows.box.right + 4
    return starts
