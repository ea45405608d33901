"""The numbers behind the Heads, Contributions, Patching and Attention map views, and head ablation."""

from dataclasses import replace

from visnet.analysis import contributions, head_scores, image_attention, patching
from visnet.analysis.heads import Head, set_head_ablation
from visnet.analysis.logit_target import get_last_position, get_logits, has_logits, resolve_target
from visnet.analysis.transformer_structure import find_blocks
from visnet.api.explanation import AnyInput, read_single_sample, record_sample
from visnet.api.models import AnyModel, load
from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress


def _load_transformer(model: AnyModel) -> Model:
    loaded = load(model)
    require(bool(find_blocks(loaded.network.graph)), f"{loaded.title} has no attention layer that can run.")
    return loaded


def score_heads(model: AnyModel, sample: AnyInput | None = None) -> dict[str, Array]:
    """Each head's "previous", "induction", "duplicate" and "first" score, as [block, head].

    Without `sample`, repeated random tokens are used.
    """
    loaded = _load_transformer(model)
    sample = head_scores.create_repeated_tokens(loaded) if sample is None else sample
    return head_scores.score_heads(record_sample(loaded, sample))


def decompose_logit(
    model: AnyModel,
    sample: AnyInput | None = None,
    answer: str | int = "",
    versus: str | int = "",
    *,
    position: int = -1,
    centered: bool = True,
) -> contributions.Contributions:
    """Split the logit of `answer`, by default the prediction, into a term for each head and MLP.

    The logit of `versus` is subtracted or, without that and if `centered`, the mean logit.
    """
    loaded = _load_transformer(model)
    require(
        contributions.is_decomposable(loaded.network.graph),
        f"decompose_logit {contributions.NOT_DECOMPOSABLE}",
    )
    recording = record_sample(loaded, sample)
    count = get_last_position(recording.network.graph) + 1
    require(-count <= position < count, f"position={position} must be from {-count} to {count - 1}.")
    target = resolve_target(loaded, get_logits(recording, position), answer, versus, is_centered=centered)
    return contributions.decompose_logit(recording, target, position % count)


def ablate_heads(model: AnyModel, *heads: str) -> Model:
    """Return `model` with the output of each of `heads`, such as "9.6", set to 0."""
    loaded = _load_transformer(model)
    network = loaded.network
    for name in heads:
        network = set_head_ablation(network, Head.parse(str(name), network.graph), is_ablated=True)
    return replace(loaded, network=network)


def patch_activations(
    model: AnyModel,
    clean: AnyInput,
    corrupted: AnyInput,
    answer: str | int = "",
    versus: str | int = "",
    *,
    site: str = patching.STREAM,
    progress: Progress = ignore_progress,
) -> patching.Patching:
    """Run `corrupted` with each activation of `clean` in turn, at `site`: stream, attention, mlp or heads."""
    loaded = _load_transformer(model)
    require(has_logits(loaded.network.graph), "Patching needs one output of [class] or [position, class].")
    samples = read_single_sample(loaded, clean), read_single_sample(loaded, corrupted)
    return patching.patch_activations(loaded, *samples, site, answer, versus, progress)


def map_attention(
    model: AnyModel, image: AnyInput | None = None, answer: str | int = ""
) -> image_attention.ImageAttention:
    """Compute a vision transformer's attention rollout, and the Grad-CAM of `answer`, by image patch."""
    loaded = _load_transformer(model)
    if image_attention.find_patch_grid(loaded.network.graph) is None:
        raise VisnetError(f"map_attention {image_attention.NOT_VISION_TRANSFORMER}")
    recording = record_sample(loaded, image)
    return image_attention.map_attention(
        recording, resolve_target(loaded, get_logits(recording, 0), answer).answer
    )
