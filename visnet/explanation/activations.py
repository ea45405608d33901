"""Explains a layer's activation: from z to a, and from ∂L/∂a back to ∂L/∂z."""

import math

import numpy as np

from visnet.explanation.activation_curves import ActivationBranch, select_branch
from visnet.explanation.document import (
    Curve,
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Table,
    TableRow,
    Term,
)
from visnet.explanation.terms import (
    build_sum,
    get_gradient,
    get_pre_activation,
    get_value,
    make_constant,
    replace_channel,
    select_largest,
    substitute,
)
from visnet.model.element import ElementRef
from visnet.model.probabilities import softmax
from visnet.model.recording import Recording
from visnet.ops import LINEAR, Activation

MAX_UNSHIFTED_EXPONENT = 9.0
"""Above this magnitude the exponentials are unreadable, so the largest logit is subtracted first."""

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LEGENDS = {
    "Φ": "Φ is the standard normal distribution function (CDF).",
    "φ": "φ is its density (PDF).",
    "σ": "σ is the sigmoid.",
}


def explain_activation(
    recording: Recording, element: ElementRef, options: ExplanationOptions
) -> list[Section]:
    layer = recording.network.graph[element.layer]
    activation, z, a = layer.activation, get_pre_activation(recording, element), get_value(recording, element)
    if element.index[-1] in layer.ablated_units:
        note = Note("Ablation forces this unit's activation to 0, whatever its pre-activation z.")
        return [Section("Ablated", (Equation("a", (), a), note))]
    if activation == LINEAR:
        return []
    if activation.spec.across_channels:
        return [explain_softmax(recording, element, options)]
    branch = select_branch(activation, z.value, a.value)
    blocks = _build_formula_blocks(
        "a", activation.spec.formula, branch.formula, branch, _bind_symbols(activation, z, a), a
    )
    return [
        Section(f"Activation: {_format_title(activation)}", (*blocks, Curve(activation, z.value, a.value)))
    ]


def explain_softmax(recording: Recording, element: ElementRef, options: ExplanationOptions) -> Section:
    """List the logits on the last axis of `element`, their exponentials, the sum and the outputs."""
    function = recording.network.graph[element.layer].activation.spec
    logits = recording.before[element.layer][element.index[:-1]].astype(np.float64)
    shift = float(logits.max()) if abs(logits.max()) > MAX_UNSHIFTED_EXPONENT else 0.0
    exponentials = np.exp(logits - shift)
    shown = select_largest(logits, max(options.max_terms, 10), element.index[-1])
    rows = []
    for k in map(int, shown):
        unit = replace_channel(element, k)
        numbers = (
            get_pre_activation(recording, unit),
            Number(float(exponentials[k])),
            get_value(recording, unit),
        )
        rows.append(TableRow(str(unit), numbers, unit, "marked" if unit == element else "plain"))
    if omitted_count := len(logits) - len(shown):
        rest = Number(float(np.delete(exponentials, shown).sum()))
        rows.append(TableRow(f"remaining {omitted_count:,}", (None, rest, None), style="aside"))
    total = Number(float(exponentials.sum()))
    rows.append(TableRow("sum", (None, total, None), style="total"))

    is_softmax = function.title == "softmax"
    formula = "e / s" if is_softmax else "z − m − ln(s)" if shift else "z − ln(s)"
    bindings = {"e": Number(float(exponentials[element.index[-1]])), "s": total, "m": Number(shift)}
    blocks: list[ExplanationBlock] = [
        Formula(f"aᵢ = {function.formula}"),
        Table(("logit z", "exp(z − m)" if shift else "exp(z)", "a"), tuple(rows)),
    ]
    if element.index[-1] not in recording.network.graph[element.layer].ablated_units:
        symbol = "a" + str(element.index[-1]).translate(_SUBSCRIPTS)
        parts = substitute(formula, z=get_pre_activation(recording, element), **bindings)
        blocks.append(Equation(symbol, parts, get_value(recording, element)))
    if shift:
        blocks.append(
            Note("m is the largest logit. Subtracting it from every logit leaves the result unchanged.")
        )
    return Section(f"Activation: {function.title}", tuple(blocks))


def explain_activation_gradient(
    recording: Recording, element: ElementRef, grad_activation: Number, options: ExplanationOptions
) -> Section:
    """Derive δ from `grad_activation`, which is ∂L/∂a."""
    layer = recording.network.graph[element.layer]
    activation, delta = layer.activation, get_gradient(recording, element)
    if activation.spec.across_channels:
        return _explain_softmax_gradient(recording, element, options)
    if element.index[-1] in layer.ablated_units:
        return Section("Ablated", (Equation("δ", (), delta), Note("No gradient flows through this unit.")))
    if activation == LINEAR:
        return Section("No activation", (Equation("δ = ∂L/∂z = ∂L/∂a", (), delta),))
    z, a = get_pre_activation(recording, element), get_value(recording, element)
    branch = select_branch(activation, z.value, a.value)
    derivative = Number(branch.derivative)
    blocks: tuple[ExplanationBlock, ...] = (
        *_build_formula_blocks(
            "∂a/∂z",
            activation.spec.derivative,
            branch.derivative_formula,
            branch,
            _bind_symbols(activation, z, a),
            derivative,
        ),
        Curve(activation, z.value, a.value, derivative.value),
        Formula("δ = ∂L/∂z = ∂L/∂a × ∂a/∂z"),
        Equation("δ", substitute("g s", g=grad_activation, s=derivative), delta),
    )
    return Section(f"Back through {_format_title(activation)}", blocks)


def _explain_softmax_gradient(
    recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    assert recording.gradients
    layer, leading_index, i = recording.network.graph[element.layer], element.index[:-1], element.index[-1]
    probabilities = softmax(recording.before[element.layer][leading_index])
    grad_activation = recording.gradients.after[element.layer][leading_index].astype(np.float64)
    grad_activation[list(layer.ablated_units)] = 0
    is_softmax = layer.activation.name == "softmax"
    products = grad_activation * probabilities if is_softmax else grad_activation

    def build_term(k: int) -> Term:
        unit = replace_channel(element, k)
        factors = (
            Number(float(grad_activation[k]), "gradient", unit),
            Number(float(probabilities[k]), "value", unit),
        )
        return Term(str(unit), unit, factors if is_softmax else (), float(products[k]))

    total = Number(math.fsum(products) if np.isfinite(products).all() else math.nan)
    columns = ("∂L/∂a", "a", "") if is_softmax else ("∂L/∂a",)
    formulas = (
        ("s = Σ ∂L/∂aₖ × aₖ", "δ = a (∂L/∂a − s)", "p (g − s)")
        if is_softmax
        else ("s = Σ ∂L/∂aₖ", "δ = ∂L/∂a − exp(a) s", "g − p s")
    )
    p = Number(float(probabilities[i]), "value", element)
    g = Number(float(grad_activation[i]), "gradient", element)
    blocks = (
        Formula(formulas[0]),
        build_sum("s", columns, products, build_term, total, ExplanationOptions(options.max_terms)),
        Formula(formulas[1]),
        Equation("δ", substitute(formulas[2], p=p, g=g, s=total), get_gradient(recording, element)),
    )
    return Section(f"Back through {layer.activation.spec.title}", blocks)


def _build_formula_blocks(
    symbol: str,
    general_formula: str,
    branch_formula: str,
    branch: ActivationBranch,
    bindings: dict[str, Number],
    result: Number,
) -> list[ExplanationBlock]:
    """The general formula, then its applicable branch with numbers substituted."""
    blocks: list[ExplanationBlock] = []
    if branch.gate:
        formula, t = branch.gate[0], Number(branch.gate[1])
        blocks += [Formula(f"t = {formula}"), Equation("t", substitute(formula, **bindings), t)]
        general_formula, bindings = branch_formula, bindings | {"t": t}
    if " if " in general_formula and not branch_formula:
        blocks.append(Equation("z", (), bindings["z"]))  # z selects the branch, and appears nowhere else.
    blocks += [
        Formula(f"{symbol} = {general_formula}"),
        Equation(symbol, substitute(branch_formula, **bindings), result),
    ]
    return blocks + [Note(legend) for letter, legend in _LEGENDS.items() if letter in general_formula]


def _bind_symbols(activation: Activation, z: Number, a: Number) -> dict[str, Number]:
    return {"z": z, "a": a, "α": make_constant(activation.alpha)}


def _format_title(activation: Activation) -> str:
    has_parameter = activation.spec.default_parameter is not None
    return activation.spec.title + f", α = {activation.alpha:g}" * has_parameter
