"""The conditions under which a view applies, each with its error message."""

from visnet.analysis import (
    batch_statistics,
    contributions,
    head_scores,
    image_attention,
    loss_curve,
    output_image,
)
from visnet.analysis.decision_boundary import (
    has_decision_surface,
)
from visnet.analysis.embedding_projection import list_embeddings
from visnet.analysis.filters import list_convolutions
from visnet.analysis.heads import list_heads
from visnet.analysis.layer_distributions import list_weighted_layers
from visnet.analysis.logit_target import has_logits
from visnet.analysis.recurrence import list_recurrent_layers
from visnet.analysis.transformer_structure import list_attention_layers
from visnet.analysis.view_input import ViewInput
from visnet.model.language import is_language_model
from visnet.training.metrics import WEIGHTS, get_layer_curves
from visnet.workspace.view_definition import Requirement


def _can_train(view_input: ViewInput) -> bool:
    """The window offers empty curves before the first run. An export does not."""
    return view_input.quality != "export" and view_input.dataset is not None


HAS_DATASET = Requirement(
    lambda view_input: view_input.dataset is not None, "The {view} view needs data. Give it some with --data."
)
HAS_CURVES = Requirement(
    lambda view_input: view_input.model.curves or _can_train(view_input),
    "This model has no curves. Train it, and save it as a .visnet file.",
)
HAS_LAYER_STATISTICS = Requirement(
    lambda view_input: (
        get_layer_curves(view_input.model.curves, WEIGHTS)
        or (view_input.dataset is not None and list_weighted_layers(view_input.model.network.graph))
    ),
    "The {view} view needs layers with weights, and either data (--data) or a .visnet file with curves.",
)
HAS_TEST_SAMPLES = Requirement(
    lambda view_input: view_input.dataset is not None and len(view_input.dataset.test),
    "The {view} view needs test samples, and this data has none.",
)
HAS_KERNELS = Requirement(
    lambda view_input: view_input.quality == "export" or list_convolutions(view_input.model.network.graph),
    "The {view} view needs a convolution.",
)
HAS_CONVOLUTION = Requirement(
    lambda view_input: list_convolutions(view_input.model.network.graph),
    "The {view} view needs a convolution.",
)
HAS_FEATURE_MAPS = Requirement(
    lambda view_input: (
        view_input.quality == "export"
        or any(len(shape) == 3 for shape in list(view_input.model.network.graph.shapes.values())[1:])
    ),
    "The {view} view needs a layer that outputs feature maps.",
)
HAS_DECISION_SURFACE = Requirement(
    lambda view_input: (
        view_input.dataset is not None
        and has_decision_surface(view_input.dataset)
        and len(view_input.model.network.graph.inputs + view_input.model.network.graph.outputs) == 2
    ),
    "A decision boundary needs one output, and one input of two or more numeric features, not images.",
)
HAS_RECURRENCE = Requirement(list_recurrent_layers, "The {view} view needs an RNN, LSTM or GRU layer.")
HAS_ATTENTION = Requirement(
    lambda view_input: list_attention_layers(view_input.model.network.graph),
    "The {view} view needs an attention layer.",
)
HAS_HEADS = Requirement(
    lambda view_input: view_input.quality == "export" or len(list_heads(view_input.model.network.graph)) > 1,
    "The {view} view needs several attention heads.",
)
IS_DECOMPOSABLE = Requirement(
    lambda view_input: contributions.is_decomposable(view_input.model.network.graph),
    f"The {{view}} view {contributions.NOT_DECOMPOSABLE}",
)
READS_TEXT = Requirement(
    lambda view_input: (
        view_input.model.tokenizer
        and head_scores.reads_token_ids(view_input.model.network.graph)
        and has_logits(view_input.model.network.graph)
    ),
    "The {view} view needs a network that reads text, and scores classes or tokens.",
)
IS_VISION_TRANSFORMER = Requirement(
    lambda view_input: image_attention.find_patch_grid(view_input.model.network.graph),
    f"The {{view}} view {image_attention.NOT_VISION_TRANSFORMER}",
)
HAS_IMAGE_OUTPUT = Requirement(
    output_image.list_image_outputs, "The {view} view needs an output that is an image or a mask."
)
HAS_EMBEDDING = Requirement(list_embeddings, "The {view} view needs an embedding layer.")
HAS_REFERENCE = Requirement(lambda view_input: view_input.references, "There are no weights to compare with.")
HAS_RUNS = Requirement(
    lambda view_input: any(not run.is_current for run in view_input.runs),
    "The {view} view needs an earlier run. Train, reset and train again in the window, and export it there.",
)
HAS_TARGET = Requirement(
    lambda view_input: view_input.target is not None, "The {view} view needs a target. Give one with --label."
)
HAS_LOSS = Requirement(
    lambda view_input: view_input.dataset is not None or view_input.target is not None,
    "The {view} view needs data or a target. Give it --data or --label.",
)
HAS_FEW_WEIGHTS = Requirement(
    lambda view_input: (
        view_input.model.network.graph.is_runnable
        and 0 < view_input.model.network.graph.count_parameters() <= loss_curve.MAX_PARAMETER_COUNT
    ),
    f"The {{view}} view needs a network that runs, with 1 to {loss_curve.MAX_PARAMETER_COUNT:,} weights.",
)
HAS_BATCH_NORM = Requirement(
    lambda view_input: batch_statistics.list_batch_norm_layers(view_input.model.network.graph),
    "The {view} view needs a batchnorm layer.",
)
IS_LANGUAGE_MODEL = Requirement(
    lambda view_input: is_language_model(view_input.model), "The {view} view needs a language model."
)
IS_FORECAST = Requirement(
    lambda view_input: view_input.dataset and view_input.dataset.time_labels,
    "The {view} view needs a series. Give it a table with --data and --task forecast.",
)
HAS_ONE_TARGET = Requirement(
    lambda view_input: (
        not (
            (dataset := view_input.dataset)
            and (dataset.train.is_per_token or dataset.encoding.output_classes)
        )
    ),
    "The {view} view needs one target for each sample, and this data has one for each token or output.",
)
IS_LESSON = Requirement(
    lambda view_input: view_input.is_lesson,
    "This model has no lesson. The steps view makes slides of any network.",
)
