"""Where a vision transformer looks: its attention, the rollout of that, and Grad-CAM, by image patch."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from visnet.analysis.heads import count_heads
from visnet.analysis.logit_target import get_logits, has_logits, resolve_target
from visnet.analysis.transformer_structure import find_blocks
from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array
from visnet.model import engine
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.ops import Flatten, Reshape
from visnet.ops.attention import WEIGHTS
from visnet.ops.layer_norm import RowNorm
from visnet.progress import Progress, ignore_progress

ROLLOUT, MEAN = "rollout", "mean"
NOT_VISION_TRANSFORMER = "needs a classifier that attends over the patches of an image."


@dataclass(frozen=True)
class PatchGrid:
    rows: int
    columns: int
    first_token: int
    """The number of class tokens, which precede the patches."""

    def to_map(self, values: Array) -> Array:
        """[..., token] → [..., row, column]"""
        return values[..., self.first_token :].reshape(*values.shape[:-1], self.rows, self.columns)

    def to_attention_map(self, weights: Array) -> Array:
        """From [..., query, key]: the class token's weights or, without one, the queries' mean."""
        return self.to_map(weights[..., 0, :] if self.first_token else weights.mean(-2))


@dataclass(frozen=True, eq=False)
class ImageAttention:
    recording: Recording
    grid: PatchGrid
    rollout: Array
    """[row, column], like `grad_cam`."""
    heads: tuple[Array, ...]
    """For each block, [head, row, column]."""
    class_index: int
    grad_cam: Array
    grad_cam_layer: str


@lru_cache(maxsize=8)
def find_patch_grid(graph: Graph) -> PatchGrid | None:
    """None unless every block attends over the positions of one feature map, in row-major order."""
    blocks = find_blocks(graph)
    if not blocks or not has_logits(graph) or len(graph.output_shape) > 1 or len(graph.input_shape) != 3:
        return None
    lengths = {graph.shapes[name][0] for block in blocks for name in graph[block.attention].inputs[:2]}
    for layer in graph.find_required_layers(blocks[0].source):
        if isinstance(layer.op, Reshape | Flatten) and len(shape := graph.shapes[layer.inputs[0]]) == 3:
            rows, columns, width = shape
            is_sequence = graph.shapes[layer.name] == (rows * columns, width)
            if is_sequence and len(lengths) == 1 and (extra := max(lengths) - rows * columns) >= 0:
                return PatchGrid(rows, columns, extra)
    return None


def compute_rollout(recording: Recording) -> Array:
    """[query, key]: the product of each block's mean head plus the identity, with rows that sum to 1."""
    rollout = None
    for block in find_blocks(recording.network.graph):
        weights = recording.intermediates[block.attention][WEIGHTS].mean(0, np.float64)
        weights += np.eye(len(weights))
        weights /= weights.sum(1, keepdims=True)
        rollout = weights if rollout is None else weights @ rollout
    return np.asarray(rollout)


def find_grad_cam_layer(graph: Graph) -> str:
    """What the last block's attention reads. After it, no patch affects the class token."""
    branch = find_blocks(graph)[-1].branches[0]
    return branch.layers[0] if isinstance(graph[branch.layers[0]].op, RowNorm) else branch.source


def compute_grad_cam(
    recording: Recording, grid: PatchGrid, class_index: int, progress: Progress = ignore_progress
) -> Array:
    """[row, column]: max(0, Σ feature's mean gradient over the patches × feature)."""
    graph = recording.network.graph
    layer, seed = find_grad_cam_layer(graph), np.arange(graph.output_shape[0]) == class_index
    traced = engine.record(
        recording.network,
        recording.sample,
        output_gradient=(graph.output.name, seed),
        capture={layer},
        progress=progress,
    )
    assert traced.gradients
    feature_weights = traced.gradients.after[layer][grid.first_token :].mean(0)
    return grid.to_map(np.maximum(traced.after[layer] @ feature_weights, 0))


def list_block_choices(view_input: ViewInput) -> list[str]:
    return [ROLLOUT, *map(str, range(len(find_blocks(view_input.model.network.graph))))]


def list_head_choices(view_input: ViewInput) -> list[str]:
    block, counts = view_input.options["block"], count_heads(view_input.model.network.graph)
    return [MEAN, *map(str, range(0 if block == ROLLOUT else counts[int(block)]))]


def map_attention(
    recording: Recording, class_index: int, progress: Progress = ignore_progress
) -> ImageAttention:
    """The graph must have `find_patch_grid`."""
    graph = recording.network.graph
    grid = find_patch_grid(graph)
    assert grid
    rollout = grid.to_attention_map(compute_rollout(recording))
    weights = (recording.intermediates[block.attention][WEIGHTS] for block in find_blocks(graph))
    heads = tuple(map(grid.to_attention_map, weights))
    grad_cam = compute_grad_cam(recording, grid, class_index, progress)
    return ImageAttention(recording, grid, rollout, heads, class_index, grad_cam, find_grad_cam_layer(graph))


def compute_image_attention(view_input: ViewInput, progress: Progress) -> ImageAttention:
    recording, options, maps = view_input.recording, view_input.options, view_input.previous_value
    assert recording
    index = resolve_target(view_input.model, get_logits(recording, 0), str(options["class"])).answer
    if not isinstance(maps, ImageAttention) or (maps.recording, maps.class_index) != (recording, index):
        maps = map_attention(recording, index, progress)
    return maps
