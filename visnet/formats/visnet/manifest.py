"""The manifest: everything in a saved model except its arrays, as versioned JSON."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from visnet.errors import require
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.model.encoding import Encoding
from visnet.model.graph import Graph
from visnet.model.model import AxisOrder, Model
from visnet.model.network import NO_NORMALIZATION, Network, Normalization, Weights
from visnet.model.provenance import MNIST, UNTRAINED, Provenance, SplitFingerprint
from visnet.model.recipe import Recipe, TrainingState

VERSION = 2
MAX_STEP_COUNT, MAX_FLOAT32 = 2**53, float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ManifestHeader:
    version: int


@dataclass(frozen=True)
class Manifest(ManifestHeader):
    title: str
    architecture: str
    scaling: Normalization
    scaling_known: bool
    feature_names: tuple[str, ...]
    class_names: tuple[str, ...]
    axes: AxisOrder
    encoding: Encoding
    data_name: str | None
    recipe: Recipe
    step: int
    untrained: bool = False
    provenance: Provenance = field(default_factory=Provenance)
    weights_checksum: int | None = None
    """Of the weights that `provenance` describes."""
    best: tuple[int, float | None] | None = None
    """The step and the validation loss of the best weights, in a run that keeps them. JSON has no NaN."""
    is_best_restored: bool = False
    scopes: tuple[str, ...] = ()
    """One for each layer, or empty if no layer has a scope."""
    run_start: int = 0


@dataclass(frozen=True)
class _Version1Fields:
    holdouts: tuple[SplitFingerprint, ...] = ()


def serialize_manifest(model: Model) -> str:
    best, scopes = model.state.best, model.network.graph.scopes
    manifest = Manifest(
        VERSION,
        model.title,
        format_architecture(model.network.graph),
        model.network.normalization,
        model.scaling_known,
        model.feature_names,
        model.class_names,
        model.axes,
        model.encoding,
        model.data_name,
        model.recipe,
        model.state.step,
        model.untrained,
        model.state.provenance,
        compute_checksum(model.network),
        (best.step, best.loss) if best else None,
        best is not None and best.is_restored_in(model.network),
        scopes if any(scopes) else (),
        run_start=model.state.run_start,
    )
    return msgspec.json.encode(manifest, enc_hook=lambda number: number.item()).decode()


def read_manifest(text: str | bytes) -> Manifest:
    """Raises msgspec.DecodeError if `text` is not a manifest."""
    version = msgspec.json.decode(text, type=ManifestHeader).version
    require(
        version <= VERSION,
        f"it is in format version {version}, and this visnet reads up to {VERSION}. Update visnet.",
    )
    manifest = msgspec.json.decode(text, type=Manifest)
    if version == 1:
        holdouts = msgspec.json.decode(text, type=_Version1Fields).holdouts
        if holdouts and not (manifest.data_name or manifest.encoding.columns):
            # Version 1 read every 16-bit image file with 65,535 as white.
            manifest = replace(manifest, encoding=replace(manifest.encoding, image_bit_depth=16))
        # Training fixed an assumed normalization as the model's own, which version 1 did not record.
        scaling_known = manifest.scaling_known or (manifest.step > 0 and manifest.scaling != NO_NORMALIZATION)
        provenance = _infer_version_1_provenance(manifest, holdouts)
        return replace(manifest, provenance=provenance, scaling_known=scaling_known)
    return manifest


def _infer_version_1_provenance(manifest: Manifest, holdouts: tuple[SplitFingerprint, ...]) -> Provenance:
    if manifest.untrained:
        return UNTRAINED
    # At step 0 the weights were loaded from elsewhere. Version 1 stopped early by the test samples.
    if manifest.step == 0 or manifest.recipe.keeps_best:
        return Provenance(holdouts)
    if not holdouts and manifest.data_name in ("mnist", "mnist-sample"):
        return Provenance(built_in_splits=(MNIST,))
    return Provenance(holdouts, is_holdout_conclusive=len(holdouts) == 1)


def compute_checksum(network: Network) -> int:
    """The sum of the bit patterns of all matrices and kernels, which no export's axis order changes."""
    kernels = (array for _, _, array in network.iter_tensors() if array.ndim > 1)
    return sum(int(array.view(np.uint32).sum(dtype=np.uint64)) for array in kernels) % 2**32


def verify_provenance(provenance: Provenance, checksum: int | None, network: Network) -> Provenance:
    """Another program may have trained the weights of an export, and left visnet's metadata in it."""
    return provenance if checksum in (None, compute_checksum(network)) else provenance.keep_only_holdouts()


def build_model_from_manifest(manifest: Manifest, load_weights: Callable[[Graph], Weights]) -> Model:
    graph = parse_architecture(manifest.architecture)
    graph = graph.with_scopes(manifest.scopes or graph.scopes)
    input_count, output_count = math.prod(graph.input_shape), math.prod(graph.output_shape)
    require(
        len(manifest.feature_names) in (0, input_count)
        and len(manifest.class_names) in (0, output_count, max(2, output_count))
        and sum(column.width for column in manifest.encoding.columns) in (0, input_count)
        and manifest.encoding.matches_output(graph.output_shape)
        and _matches_ports(manifest, graph)
        and (manifest.encoding.pixel_scaling or NO_NORMALIZATION).matches_channels(graph.input_shape[-1])
        and math.prod(manifest.axes.output_shape or graph.output_shape) == output_count
        and min((manifest.step, *(manifest.axes.output_shape or ()))) >= 0,
        "its feature names, class names or encoding do not match its layers' shapes.",
    )
    require(
        _is_in_range(manifest),
        "its step count is not below 2^53, or a normalization value exceeds the float32 range.",
    )
    encoding = manifest.encoding
    require(
        all(each is None or each >= 1 for each in (encoding.context_length, encoding.sequence_length))
        and (encoding.tokenizer is None or encoding.tokenizer.vocabulary_size > 0),
        "its vocabulary is empty, or its context length is not positive.",
    )
    network = Network(graph, load_weights(graph), manifest.scaling)
    return Model(
        network,
        manifest.title,
        manifest.feature_names,
        manifest.class_names,
        manifest.axes,
        manifest.encoding,
        manifest.scaling_known,
        data_name=manifest.data_name,
        recipe=manifest.recipe,
        state=TrainingState(
            provenance=verify_provenance(manifest.provenance, manifest.weights_checksum, network)
        ),
        initial_network=network if manifest.untrained else None,
    )


def _matches_ports(manifest: Manifest, graph: Graph) -> bool:
    """Whether the lists for several inputs or outputs have one valid entry for each."""
    axes, classes, scaling = manifest.axes, manifest.encoding.output_classes, manifest.encoding.target_scaling
    sizes = [math.prod(shape) for shape in graph.output_packing.shapes.values()]
    return (
        {len(axes.inputs), len(manifest.encoding.input_pixel_ranges)} <= {0, len(graph.inputs)}
        and {len(axes.outputs), len(classes)} <= {0, len(sizes)}
        and all(len(names) in (0, max(2, size)) for names, size in zip(classes, sizes, strict=False))
        and all(
            math.prod(each.output_shape or (size,)) == size
            for each, size in zip(axes.outputs, sizes, strict=False)
        )
        and (
            len(sizes) == 1
            or scaling == NO_NORMALIZATION
            or len(scaling.mean) == len(scaling.deviation) == sum(sizes)
        )
    )


def _is_in_range(manifest: Manifest) -> bool:
    encoding = manifest.encoding
    numbers = [*encoding.pixel_range, *(column.fill for column in encoding.columns)]
    numbers += [bound for bounds in encoding.input_pixel_ranges for bound in bounds]
    for normalization in (
        manifest.scaling,
        *manifest.scaling.parts,
        encoding.target_scaling,
        encoding.pixel_scaling or NO_NORMALIZATION,
    ):
        numbers += [*normalization.mean, *normalization.deviation]
    return 0 <= manifest.run_start <= manifest.step < MAX_STEP_COUNT and max(map(abs, numbers)) <= MAX_FLOAT32
