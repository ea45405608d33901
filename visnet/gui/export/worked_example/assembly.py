"""A worked example, or an exercise with its variants and answers, as a whole document."""

from collections.abc import Iterator
from dataclasses import replace

from visnet.analysis.exercise_variants import draw_variant
from visnet.analysis.view_state import NETWORK_VIEW, ViewOptions
from visnet.errors import require
from visnet.explanation.steps import Phase, Step
from visnet.formats.visnet.lesson import ModelWithData
from visnet.gui.export.figures import build_drawing_figure
from visnet.gui.export.renderable import encode_png
from visnet.gui.export.snapshot import MAX_STEP_COUNT, ExportSnapshot
from visnet.gui.export.worked_example.document import format_given_values, format_steps
from visnet.gui.export.worked_example.writer import DocumentWriter
from visnet.progress import Progress
from visnet.workspace.views import ALL_LAYERS

MAX_COLUMN_UNITS = 4
"""The most units of a layer whose weights fit half a page's width."""
DIAGRAM_SIZE, DIAGRAM_SCALE = (760, 400), 2.5
PHASE_OPTIONS = {
    Phase.FORWARD: "forward",
    Phase.LOSS: "forward",
    Phase.BACKWARD: "backward",
    Phase.UPDATE: "update",
}


def build_worked_example(
    snapshot: ExportSnapshot, options: ViewOptions, writer: DocumentWriter, progress: Progress
) -> str:
    parts = [
        writer.format_title(f"{snapshot.model.title}: a worked example", _render_diagram(snapshot, options)),
        *format_given_values(snapshot, writer),
        *format_steps(snapshot, writer, _select_steps(snapshot, options), progress, blanks=False),
    ]
    return writer.format_document(parts, wide=_is_wide(snapshot))


def build_exercise(
    snapshot: ExportSnapshot, options: ViewOptions, writer: DocumentWriter, progress: Progress
) -> str:
    """All the variants' questions precede all their answers."""
    steps, variants = _select_steps(snapshot, options), dict(_iterate_variants(snapshot, options))
    require(
        len(steps) * len(variants) <= MAX_STEP_COUNT,
        f"That is over {MAX_STEP_COUNT:,} steps. Choose fewer steps or fewer variants.",
    )
    parts: list[str] = []
    for title, variant in variants.items() if options["part"] != "answers" else ():
        parts += [
            writer.format_title(
                f"{title}: exercise", _render_diagram(replace(variant, has_input=False), options)
            ),
            *format_given_values(variant, writer),
            writer.format_paragraph("Fill in the blanks."),
            *format_steps(variant, writer, steps, progress, blanks=True),
        ]
    for title, variant in variants.items() if options["part"] != "questions" else ():
        parts += [
            writer.format_title(f"{title}: answers", _render_diagram(variant, options)),
            *format_steps(variant, writer, steps, progress, blanks=False),
        ]
    return writer.format_document(parts, wide=_is_wide(snapshot))


def _select_steps(snapshot: ExportSnapshot, options: ViewOptions) -> list[Step]:
    steps = [
        step
        for step in snapshot.list_steps()[1:]
        if options[PHASE_OPTIONS[step.phase]] and options["layer"] in (ALL_LAYERS, step.layer)
    ]
    hint = " The backward pass and the update need a target." * (snapshot.page.target is None)
    require(bool(steps), f"No step is left. Choose another pass or layer.{hint}")
    return steps


def _iterate_variants(snapshot: ExportSnapshot, options: ViewOptions) -> Iterator[tuple[str, ExportSnapshot]]:
    """Yield each title and snapshot. Variant 0 has the snapshot's own numbers."""
    first, title = int(options["variant"]), snapshot.model.title
    for seed in range(first, first + int(options["count"])):
        if seed:
            model, values = draw_variant(snapshot.model, snapshot.page.values, seed)
            page = replace(snapshot.page, setup=ModelWithData(model), values=values)
            yield f"{title}, variant {seed}", replace(snapshot, page=page)
        else:
            yield title, snapshot


def _render_diagram(snapshot: ExportSnapshot, options: ViewOptions) -> bytes | None:
    """A PNG file of the forward pass or, if the snapshot has no input, of only the weights."""
    if not options["diagram"]:
        return None
    view_state = replace(snapshot.view_state, view=NETWORK_VIEW, selection=None, direction="forward")
    return encode_png(build_drawing_figure(snapshot, None, view_state, DIAGRAM_SIZE).to_image(DIAGRAM_SCALE))


def _is_wide(snapshot: ExportSnapshot) -> bool:
    shapes = snapshot.timeline.graph.shapes.values()
    return any(len(shape) > 1 or shape[0] > MAX_COLUMN_UNITS for shape in shapes)
