"""An embedding's vectors, projected onto a plane that turns as little as possible between calls."""

from dataclasses import dataclass

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats, Indices
from visnet.errors import require
from visnet.ops import Embedding
from visnet.progress import Progress

MAX_TOKEN_COUNT, MAX_ANCHOR_COUNT, NEIGHBOR_COUNT = 200, 40, 5
DRAFT_ITERATION_COUNT = 2


@dataclass(frozen=True, eq=False)
class EmbeddingProjection:
    layer: str
    vocabulary_size: int
    token_ids: Indices
    labels: list[str]
    sample_ids: frozenset[int]
    basis: Array
    """[width, 2], orthonormal. For a width of up to 2 it selects the features themselves."""
    points: Array
    """[token, 2]"""
    variance_fraction: float
    similarities: Array
    """[token, token]: the cosine between the whole vectors."""

    def list_neighbors(self, index: int) -> list[int]:
        """The indices of the most similar displayed tokens, the nearest first."""
        order = np.argsort(-self.similarities[index], kind="stable").tolist()
        return [each for each in order if each != index][:NEIGHBOR_COUNT]


def list_embeddings(view_input: ViewInput) -> list[str]:
    graph = view_input.model.network.graph
    return [layer.name for layer in graph if isinstance(layer.op, Embedding)]


def compute_embedding_projection(view_input: ViewInput, progress: Progress) -> EmbeddingProjection:
    model, layer, previous = view_input.model, str(view_input.options["layer"]), view_input.previous_value
    table, sample_ids = model.network.weights[layer]["weight"], _read_sample_ids(view_input, layer)
    if not isinstance(previous, EmbeddingProjection) or (
        (previous.layer, previous.vocabulary_size, len(previous.basis)) != (layer, *table.shape)
    ):
        previous = None
    is_draft = view_input.quality == "draft"
    keeps_tokens = previous and is_draft and previous.sample_ids == frozenset(sample_ids)
    token_ids = previous.token_ids if previous and keeps_tokens else _select_tokens(table, sample_ids)
    vectors = table[token_ids].astype(np.float64)
    require(bool(np.isfinite(vectors).all()), f"The weights of {layer} are not finite.")
    centered = vectors - vectors.mean(0)
    basis = _fit_basis(centered, previous.basis if previous else None, is_draft)
    total = np.square(centered).sum()
    directions = _normalize_rows(vectors)
    has_labels = model.tokenizer and (sample_ids or len(table) == model.tokenizer.vocabulary_size)
    return EmbeddingProjection(
        layer,
        len(table),
        token_ids,
        [
            model.tokenizer.get_label(each) if model.tokenizer and has_labels else str(each)
            for each in token_ids.tolist()
        ],
        frozenset(sample_ids),
        basis,
        (vectors if len(basis) <= 2 else centered) @ basis,
        float(np.square(centered @ basis).sum() / total) if total else 1.0,
        directions @ directions.T,
    )


def _read_sample_ids(view_input: ViewInput, layer: str) -> list[int]:
    """The distinct ids of the current sample, the last first. Empty unless `layer` reads an input."""
    model, values = view_input.model, view_input.values
    if values is None:
        return []
    graph = model.bind_sample(values).network.graph
    ids = graph.input_packing.unpack(values).get(graph[layer].inputs[0], np.zeros(0))
    return list(dict.fromkeys(ids.ravel()[::-1].astype(int).tolist()))


def _normalize_rows(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def _select_tokens(table: Floats, sample_ids: list[int]) -> Indices:
    """All of a small vocabulary. Of a large one, the sample's tokens and those most similar to each."""
    if len(table) <= MAX_TOKEN_COUNT or not sample_ids:
        return np.arange(min(len(table), MAX_TOKEN_COUNT))
    anchors = sample_ids[:MAX_ANCHOR_COUNT]
    norms = np.sqrt(np.einsum("ij,ij->i", table, table))
    similarities = table[anchors] @ table.T / np.maximum(norms, 1e-30)
    count = min(MAX_TOKEN_COUNT // len(anchors) - 1, 2 * NEIGHBOR_COUNT)
    return np.union1d(anchors, np.argpartition(-similarities, count, axis=1)[:, :count])


def _fit_basis(centered: Array, previous: Array | None, is_draft: bool) -> Array:
    """The plane of the two principal components, rotated within itself to match `previous`.

    During training, a few power iterations from `previous` approach that plane. The exact one would jump
    whenever the second and third components swap order.
    """
    if (width := centered.shape[1]) <= 2 or len(centered) < 2:
        return np.eye(width, 2)
    if previous is not None and is_draft:
        basis = previous
        for _ in range(DRAFT_ITERATION_COUNT):
            basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    else:
        basis = np.linalg.svd(centered, full_matrices=False).Vh[:2].T
    if previous is None:
        return np.asarray(basis * np.sign(basis[np.abs(basis).argmax(0), (0, 1)]))
    left, _, right = np.linalg.svd(basis.T @ previous)
    return np.asarray(basis @ left @ right)
