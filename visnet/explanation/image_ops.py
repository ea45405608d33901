"""Explains transposed convolution, resizing and local response normalization."""

from visnet.explanation.document import Equation, ExplanationOptions, Formula, Note, Number, Section
from visnet.explanation.forward import build_weighted_sum, explain_pre_activation, list_sources
from visnet.explanation.terms import get_pre_activation, get_value, make_constant, substitute
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import ConvTranspose, LocalResponseNorm, Resize

_RESIZE_TEXTS = {
    "bilinear": ("Bilinear interpolation", "The nearer a pixel is, the larger its c."),
    "bicubic": ("Bicubic interpolation", "c is a cubic function of a pixel's distance, and may be negative."),
    "nearest": ("Nearest-neighbor resizing", "z is a copy of one pixel."),
    "area": ("Adaptive average pooling", "c is 1/n, for the n pixels that this output covers."),
}


@explain_pre_activation.register
def _explain_transposed_convolution(
    op: ConvTranspose, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "w", "x w"))
    note = Note("Each input pixel adds the kernel, times its value, to the output. These terms land here.")
    return Section("Transposed convolution", (Formula(f"z = Σ xᵢ wᵢ{' + b' * op.bias}"), total, note))


@explain_pre_activation.register
def _explain_resize(
    op: Resize, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    heading, note = _RESIZE_TEXTS[op.method]
    total = build_weighted_sum(recording, element, options, ("x", "c", "x c"))
    return Section(heading, (Formula("z = Σ xᵢ cᵢ"), total, Note(f"{note} The cᵢ are fixed, and sum to 1.")))


@explain_pre_activation.register
def _explain_response_norm(
    op: LocalResponseNorm, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    x = get_value(recording, ElementRef(recording.network.graph[element.layer].inputs[0], element.index))
    neighbors = list_sources(recording, element)
    squares = Number(sum(each.value**2 for each in neighbors))
    terms = tuple(part for each in neighbors for part in (" + ", *substitute("x²", x=each)))[1:]
    settings = dict(zip("kαnβ", map(make_constant, (op.offset, op.alpha, op.size, op.beta)), strict=True))
    formula = "x / pow(k + α s / n, β)"
    blocks = (
        Formula("s = Σ xᵢ²"),
        Equation("s", terms, squares),
        Formula(f"z = {formula}"),
        Equation(
            "z", substitute(formula, x=x, s=squares, **settings), get_pre_activation(recording, element)
        ),
        Note(f"The sum covers up to {op.size} adjacent channels at this position."),
    )
    return Section("Local response normalization", blocks)
