"""The view registry, which drives the main area, lesson pages, slides, the Export dialog and `render`.

Qt code is referenced as "module:name" and imported on first use, so that this module never loads Qt.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from visnet.analysis import (
    batch_statistics,
    contributions,
    head_scores,
    image_attention,
    loss_curve,
    loss_surface,
    output_image,
    patching,
    transformer,
)
from visnet.analysis.decision_boundary import (
    compute_decision_surface,
    list_axis_choices,
)
from visnet.analysis.embedding_projection import compute_embedding_projection, list_embeddings
from visnet.analysis.filters import FILTER_VIEW, list_convolutions
from visnet.analysis.generation import MAX_TOKEN_COUNT
from visnet.analysis.layer_distributions import compute_layer_distributions
from visnet.analysis.logit_target import get_last_position
from visnet.analysis.neuron_responses import RESPONSES_OPTION
from visnet.analysis.recurrence import compute_recurrence, list_recurrent_layers, list_slot_titles
from visnet.analysis.run_comparison import compare_runs
from visnet.analysis.run_paths import list_path_sources
from visnet.analysis.text_sample import TEMPERATURES, TOP_K_CHOICES, compute_text_sample, count_sample_tokens
from visnet.analysis.transformer_location import BLOCK, HEAD, LEVELS, MODEL, TRANSFORMER_VIEW
from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.analysis.weight_diff import compare_with_reference
from visnet.arrays import Shape
from visnet.errors import VisnetError, require
from visnet.workspace.view_controls import Choice, Control, Slider, Text, Toggle
from visnet.workspace.view_definition import Dependency, View, ViewKind
from visnet.workspace.view_requirements import (
    HAS_ATTENTION,
    HAS_BATCH_NORM,
    HAS_CONVOLUTION,
    HAS_CURVES,
    HAS_DATASET,
    HAS_DECISION_SURFACE,
    HAS_EMBEDDING,
    HAS_FEATURE_MAPS,
    HAS_FEW_WEIGHTS,
    HAS_HEADS,
    HAS_IMAGE_OUTPUT,
    HAS_KERNELS,
    HAS_LAYER_STATISTICS,
    HAS_LOSS,
    HAS_ONE_TARGET,
    HAS_RECURRENCE,
    HAS_REFERENCE,
    HAS_RUNS,
    HAS_TARGET,
    HAS_TEST_SAMPLES,
    IS_DECOMPOSABLE,
    IS_FORECAST,
    IS_LANGUAGE_MODEL,
    IS_LESSON,
    IS_VISION_TRANSFORMER,
    READS_TEXT,
)

STACKING_ASPECT_RATIO = 1.7
ALL_LAYERS = "all layers"
FILE_TYPES = {
    "svg": "SVG drawing",
    "pdf": "PDF",
    "png": "PNG image",
    "gif": "Animated GIF",
    "md": "Markdown",
    "tex": "LaTeX",
}


def _has_classes(view_input: ViewInput) -> bool:
    return bool(view_input.dataset and view_input.dataset.class_names)


def _define_recurrent_view(view_id: str, title: str, painter: str, *controls: Control) -> View:
    return View(
        view_id,
        title,
        painter,
        requirements=(HAS_RECURRENCE,),
        compute=compute_recurrence,
        uses=Dependency.RECORDING | Dependency.HOVER | Dependency.STEP,
        controls=(Choice("layer", "Layer", list_recurrent_layers), *controls),
        is_wide=True,
    )


def _define_document_controls(has_diagram: bool) -> tuple[Control, ...]:
    def has_target(view_input: ViewInput) -> bool:
        return view_input.target is not None

    def list_layers(view_input: ViewInput) -> list[str]:
        return [ALL_LAYERS, *(layer.name for layer in view_input.model.network.graph if layer.inputs)]

    return (
        Toggle("forward", "Forward pass", default=True),
        Toggle("backward", "Backward pass", default=True, is_visible=has_target),
        Toggle("update", "Update", default=True, is_visible=has_target),
        Choice("layer", "Steps of", list_layers),
        Toggle("diagram", "Diagram", has_diagram, "A PNG file beside the document"),
    )


def _get_kernel_shape(view_input: ViewInput) -> Shape:
    return view_input.model.network.graph.weight_shapes[str(view_input.options["layer"])]["weight"]


_CHART_WIDGET = "visnet.gui.transformer.chart:ChartWidget"
_OUTPUT_TOOLTIP = "A token or a class, or an index such as #12"
_ANSWER = Text("answer", "Logit of", "the prediction", _OUTPUT_TOOLTIP)

VIEWS = [
    View(
        "graph",
        "Network",
        "visnet.gui.export.figures:build_network_figure",
        ViewKind.DIAGRAM,
        controls=(Toggle(RESPONSES_OPTION, "Neuron Responses", default=True),),
        is_wide=True,
    ),
    View(
        TRANSFORMER_VIEW,
        "Transformer",
        "visnet.gui.transformer.figure:TransformerFigure",
        requirements=(HAS_ATTENTION,),
        compute=transformer.compute_transformer_values,
        uses=Dependency.RECORDING | Dependency.HOVER | Dependency.STEP,
        controls=(
            Choice("level", "Level", LEVELS, "D goes down a level, and U goes up"),
            Slider(
                "block",
                "Block",
                0,
                transformer.get_last_block,
                tooltip="L for the next, Shift+L for the previous",
                is_visible=lambda view_input: view_input.options["level"] in (MODEL, BLOCK, HEAD),
            ),
            Slider(
                "head",
                "Head",
                0,
                transformer.get_last_head,
                tooltip="H for the next, Shift+H for the previous",
                is_visible=lambda view_input: view_input.options["level"] == HEAD,
            ),
            Slider(
                "token",
                "Token",
                0,
                transformer.get_last_token,
                sys.maxsize,
                "T for the next, Shift+T for the previous",
            ),
            Toggle(
                "all",
                "More tokens",
                tooltip=f"Up to {transformer.MAX_TOKEN_COUNT} tokens, even if their labels do not fit",
                is_visible=lambda view_input: (
                    view_input.options["level"] != MODEL and transformer.get_last_token(view_input) > 3
                ),
            ),
        ),
        is_wide=True,
        needs_width=True,
        widget="visnet.gui.transformer.figure:TransformerWidget",
    ),
    View(
        "generation",
        "Generated text",
        "visnet.gui.text.sample_figure:build_text_sample_figure",
        requirements=(IS_LANGUAGE_MODEL,),
        compute=compute_text_sample,
        uses=Dependency.SAMPLE,
        controls=(
            Slider("token", "Token", 1, count_sample_tokens, MAX_TOKEN_COUNT, "Generate one token at a time"),
            Choice("temperature", "Temperature", TEMPERATURES, "Divides the logits. 0 is greedy", "1"),
            Choice("top-k", "Top-k", TOP_K_CHOICES, "Draw only among this many of the most probable tokens"),
            Slider("seed", "Seed", 0, 20, tooltip="Another seed draws another text"),
        ),
        short_title="Generate",
        is_wide=True,
    ),
    View(
        "attention-map",
        "Attention map",
        "visnet.gui.transformer.image_attention:ImageAttentionFigure",
        requirements=(IS_VISION_TRANSFORMER,),
        compute=image_attention.compute_image_attention,
        uses=Dependency.RECORDING,
        controls=(
            Choice("block", "Block", image_attention.list_block_choices),
            Choice("head", "Head", image_attention.list_head_choices),
            Text("class", "Grad-CAM of", "the prediction", "A class, or an index such as #12"),
        ),
        is_wide=True,
    ),
    View(
        "heads",
        "Attention heads",
        "visnet.gui.transformer.head_gallery:HeadGalleryFigure",
        requirements=(HAS_ATTENTION, HAS_HEADS),
        compute=head_scores.compute_head_gallery,
        uses=Dependency.RECORDING,
        controls=(
            Toggle(
                "repeated",
                "Repeated tokens",
                tooltip="Run a random sequence twice over instead of the input, to reveal induction heads",
                is_visible=lambda view_input: head_scores.reads_token_ids(view_input.model.network.graph),
            ),
            Toggle(
                "hide-first", "Hide first", tooltip="Hide the first token, to which many idle heads attend"
            ),
            Choice("score", "Score", head_scores.list_patterns),
        ),
        short_title="Heads",
        widget=_CHART_WIDGET,
    ),
    View(
        "contributions",
        "Contributions to a logit",
        "visnet.gui.transformer.contributions:ContributionsFigure",
        requirements=(HAS_HEADS, IS_DECOMPOSABLE),
        compute=contributions.compute_contribution_report,
        uses=Dependency.RECORDING,
        controls=(
            _ANSWER,
            Text("versus", "minus", "another", _OUTPUT_TOOLTIP),
            Toggle(
                "centered",
                "the mean",
                default=True,
                tooltip="Subtract the mean logit, on which no probability depends",
                is_visible=lambda view_input: not view_input.options["versus"],
            ),
            Slider(
                "token",
                "Token",
                0,
                lambda view_input: get_last_position(view_input.model.network.graph),
                sys.maxsize,
            ),
        ),
        short_title="Contributions",
        widget=_CHART_WIDGET,
    ),
    View(
        "kernels",
        "Kernels",
        "visnet.gui.export.figures:build_kernels_figure",
        ViewKind.DIAGRAM,
        requirements=(HAS_KERNELS,),
        controls=(
            Toggle(
                "change",
                "Change since the start",
                tooltip="Each weight minus its value at the start of the run",
            ),
        ),
        is_wide=True,
    ),
    View(
        "maps",
        "Feature maps",
        "visnet.gui.export.figures:build_maps_figure",
        ViewKind.DIAGRAM,
        requirements=(HAS_FEATURE_MAPS,),
        is_wide=True,
    ),
    View(
        "patching",
        "Activation patching",
        "visnet.gui.transformer.patching:PatchingFigure",
        requirements=(HAS_ATTENTION, HAS_HEADS, READS_TEXT),
        compute=patching.compute_patching,
        uses=Dependency.SAMPLE,
        controls=(
            Text(
                "corrupted",
                "Corrupted prompt",
                tooltip="As many tokens as the input, with another answer",
                get_default=patching.format_sample_text,
                is_long=True,
            ),
            Choice("site", "Patch", lambda view_input: patching.list_sites(view_input.model.network.graph)),
            _ANSWER,
            Text("versus", "minus", "the corrupted prediction", _OUTPUT_TOOLTIP),
        ),
        short_title="Patching",
        is_slow=True,
    ),
    _define_recurrent_view("unrolled", "Unrolled", "visnet.gui.recurrent.unrolled:UnrolledFigure"),
    _define_recurrent_view("cell", "Cell", "visnet.gui.recurrent.cell:CellFigure"),
    _define_recurrent_view(
        "states",
        "Over time",
        "visnet.gui.recurrent.states:StatesFigure",
        Choice("show", "Show", list_slot_titles),
    ),
    View("arithmetic", "Arithmetic", "visnet.gui.export.figures:build_arithmetic_figure", ViewKind.SNAPSHOT),
    View(
        output_image.OUTPUT_IMAGE_VIEW,
        "Output image",
        "visnet.gui.analysis.output_image:OutputImageFigure",
        requirements=(HAS_IMAGE_OUTPUT,),
        compute=output_image.compute_output_image,
        uses=Dependency.RECORDING,
        controls=(
            Choice("output", "Output", output_image.list_image_outputs),
            Choice("style", "Show as", output_image.list_styles),
            Slider(
                "opacity",
                "Opacity",
                0,
                100,
                55,
                "Of the mask, in percent",
                lambda view_input: view_input.options.get("style") == output_image.MASK,
            ),
        ),
        short_title="Output",
    ),
    View(
        "curves",
        "Training curves",
        "visnet.gui.analysis.curves:build_metrics_figure",
        requirements=(HAS_CURVES,),
        controls=(Toggle("log", "Log scale", default=True),),
        short_title="Curves",
        is_wide=True,
        widget="visnet.gui.analysis.curve_widgets:MetricsWidget",
    ),
    View(
        "embedding",
        "Embedding",
        "visnet.gui.analysis.embedding_projection:EmbeddingFigure",
        requirements=(HAS_EMBEDDING,),
        compute=compute_embedding_projection,
        uses=Dependency.SAMPLE | Dependency.HOVER,
        controls=(Choice("layer", "Layer", list_embeddings),),
    ),
    View(
        "forecast",
        "Forecast",
        "visnet.gui.analysis.forecast:build_forecast_figure",
        requirements=(IS_FORECAST, HAS_TEST_SAMPLES),
        uses=Dependency.EVALUATION,
        is_wide=True,
    ),
    View(
        "boundary",
        "Decision boundary",
        "visnet.gui.analysis.decision_boundary:build_boundary_figure",
        requirements=(HAS_DATASET, HAS_DECISION_SURFACE),
        compute=compute_decision_surface,
        controls=(
            Toggle("neurons", "Neurons", default=True, tooltip="Show each hidden neuron's activation"),
            Toggle("test", "Test", default=True, tooltip="Show the samples that are set aside for scoring"),
            Choice("x", "x", list_axis_choices),
            Choice("y", "y", list_axis_choices),
        ),
        short_title=lambda view_input: "Boundary" if _has_classes(view_input) else "Surface",
        widget="visnet.gui.analysis.boundary_widget:BoundaryWidget",
    ),
    View(
        "runs",
        "Runs compared",
        "visnet.gui.analysis.run_comparison:build_runs_figure",
        requirements=(HAS_RUNS,),
        compute=compare_runs,
        short_title="Runs",
        is_wide=True,
        widget="visnet.gui.analysis.runs_widget:RunsWidget",
    ),
    View(
        "confusion",
        "Confusion matrix",
        "visnet.gui.analysis.confusion:build_evaluation_figure",
        requirements=(HAS_DATASET, HAS_TEST_SAMPLES, HAS_ONE_TARGET),
        uses=Dependency.EVALUATION,
        short_title=lambda view_input: "Confusion" if _has_classes(view_input) else "Fit",
        widget="visnet.gui.analysis.evaluation_widget:EvaluationWidget",
    ),
    View(
        "layers",
        "Layer statistics",
        "visnet.gui.analysis.layer_statistics:build_layers_figure",
        requirements=(HAS_LAYER_STATISTICS,),
        compute=compute_layer_distributions,
        controls=(Toggle("curves", "Curves", default=True),),
        widget="visnet.gui.analysis.curve_widgets:LayerStatisticsWidget",
    ),
    View(
        "changes",
        "Weight changes",
        "visnet.gui.analysis.weight_diff:build_weight_diff_figure",
        requirements=(HAS_REFERENCE,),
        compute=compare_with_reference,
        controls=(
            Choice("reference", "These weights minus", lambda view_input: list(view_input.references)),
        ),
        is_wide=True,
        is_exportable=False,  # Only the window has `ViewInput.references`.
    ),
    View(
        "descent",
        "Loss against one weight",
        "visnet.gui.analysis.loss_curve:build_loss_curve_figure",
        requirements=(HAS_TARGET, HAS_FEW_WEIGHTS),
        compute=loss_curve.compute_loss_curve,
        uses=Dependency.SAMPLE | Dependency.SELECTION,
        short_title="Descent",
        is_wide=True,
    ),
    View(
        "loss-surface",
        "Loss surface",
        "visnet.gui.analysis.loss_surface:build_loss_surface_figure",
        requirements=(HAS_LOSS, HAS_FEW_WEIGHTS),
        compute=loss_surface.compute_loss_surface,
        uses=Dependency.SAMPLE | Dependency.SELECTION,
        controls=(
            Choice(
                "paths",
                "Paths",
                list_path_sources,
                "Recorded runs, or a preview of training from these weights, with one optimizer or four",
            ),
            Choice("plane", "Plane", loss_surface.list_planes),
            Choice("x", "x", loss_surface.list_first_weights, "The weight on the horizontal axis"),
            Choice("y", "y", loss_surface.list_second_weights, "The weight on the vertical axis"),
        ),
    ),
    View(
        "batch",
        "Batch statistics",
        "visnet.gui.analysis.batch_statistics:build_batch_statistics_figure",
        requirements=(HAS_DATASET, HAS_BATCH_NORM),
        compute=batch_statistics.compute_batch_statistics,
        controls=(
            Choice(
                "layer",
                "Layer",
                lambda view_input: batch_statistics.list_batch_norm_layers(view_input.model.network.graph),
            ),
            Slider("channel", "Channel", 0, batch_statistics.get_last_channel),
            Slider("batch", "Batch", 1, batch_statistics.MAX_BATCH_COUNT, tooltip="Draw other samples"),
        ),
        short_title="Batch",
    ),
    View(
        FILTER_VIEW,
        "Filter",
        "visnet.gui.export.figures:build_filter_figure",
        ViewKind.DIAGRAM,
        requirements=(HAS_CONVOLUTION,),
        controls=(
            Choice("layer", "Layer", lambda view_input: list_convolutions(view_input.model.network.graph)),
            Slider("filter", "Filter", 0, lambda view_input: _get_kernel_shape(view_input)[3] - 1),
            Toggle(
                "all",
                "Every input channel",
                is_visible=lambda view_input: _get_kernel_shape(view_input)[2] > 3,
            ),
        ),
    ),
    View("steps", "Slides of every step", "visnet.gui.export.slides:build_step_slides", ViewKind.SLIDES),
    View(
        "lesson",
        "Slides of the lesson",
        "visnet.gui.export.slides:build_lesson_slides",
        ViewKind.SLIDES,
        requirements=(IS_LESSON,),
    ),
    View(
        "worked",
        "Worked example",
        "visnet.gui.export.worked_example.assembly:build_worked_example",
        ViewKind.DOCUMENT,
        controls=_define_document_controls(has_diagram=False),
    ),
    View(
        "exercise",
        "Exercise with answers",
        "visnet.gui.export.worked_example.assembly:build_exercise",
        ViewKind.DOCUMENT,
        controls=(
            *_define_document_controls(has_diagram=True),
            Choice("part", "Part", ("both", "questions", "answers"), "Save the answers separately, as a key"),
            Slider("variant", "Variant", 0, 99, tooltip="A seed for other weights and inputs. 0 keeps these"),
            Slider("count", "Count", 1, 20, tooltip="The number of consecutive variants"),
        ),
    ),
]
"""In the order of the view bar and the Export dialog. The first view with a suffix is its default."""


def get_exportable_views() -> dict[str, View]:
    return {view.id: view for view in VIEWS if view.is_exportable}


def list_main_area_views(view_input: ViewInput) -> dict[str, View]:
    """Return the views that apply to `view_input` and can fill the main area, by id."""
    kinds = ViewKind.DIAGRAM, ViewKind.ANALYSIS
    return {view.id: view for view in VIEWS if view.kind in kinds and view.applies_to(view_input)}


def select_views(view_ids: Sequence[str], available: dict[str, View]) -> tuple[View, ...]:
    """Return those of `view_ids` that are available, or the network if none is."""
    selected = tuple(available[each] for each in dict.fromkeys(view_ids) if each in available)
    return selected or (available[NETWORK_VIEW],)


def needs_stacking(views: Sequence[View], width: float, height: float) -> bool:
    """Whether `views` fit an area of this size better one above the other than side by side."""
    are_wide = all(view.is_wide for view in views) or any(view.needs_width for view in views)
    return width < height * (STACKING_ASPECT_RATIO if are_wide else 0.8)


def get_exportable_view(view_id: str) -> View:
    views = get_exportable_views()
    if view_id not in views:
        raise VisnetError(f"There is no view '{view_id}'. The views are: {', '.join(views)}.")
    return views[view_id]


def resolve_view(suffix: str, view_id: str | None) -> View:
    """Return the view after checking that it supports `suffix`. None gives the default view for `suffix`."""
    require(
        suffix in FILE_TYPES,
        f"The file's name must end in one of: {', '.join(f'.{kind}' for kind in FILE_TYPES)}.",
    )
    if view_id is None:
        return next(view for view in get_exportable_views().values() if suffix in view.suffixes)
    view = get_exportable_view(view_id)
    suffixes = " or ".join(f".{each}" for each in view.suffixes)
    require(suffix in view.suffixes, f"The {view_id} view is written as {suffixes}, not as .{suffix}.")
    return view


def get_suffix(path: Path) -> str:
    return path.suffix[1:].lower()
