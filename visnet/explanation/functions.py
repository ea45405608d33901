"""Explains fixed functions of one or two inputs, quantization, and reductions."""

import numpy as np

from visnet.explanation.dependencies import find_incoming
from visnet.explanation.document import (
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
from visnet.explanation.forward import build_weighted_sum, explain_pre_activation, list_sources
from visnet.explanation.terms import (
    build_sum,
    get_pre_activation,
    get_value,
    make_constant,
    select_largest,
    substitute,
)
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import Function, Quantize, Reduce
from visnet.ops.functions import BinaryFunction

_SELECTIONS = {
    "max": ("Maximum", "z = max xᵢ"),
    "min": ("Minimum", "z = min xᵢ"),
    "argmax": ("Index of the maximum", "z = argmax xᵢ"),
    "argmin": ("Index of the minimum", "z = argmin xᵢ"),
    "product": ("Product", "z = Π xᵢ"),
}
"""The heading and the formula of each reduction that is not a function of a sum."""


@explain_pre_activation.register
def _explain_function(
    op: Function, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,), formula = list_sources(recording, element), op.spec.formula
    constants = {symbol: make_constant(value) for symbol, value in op.constants.items()}
    equation = Equation("z", substitute(formula, x=x, **constants), get_pre_activation(recording, element))
    note = Note(f"It has no weights. Its derivative is {op.spec.derivative}.")
    return Section("Function", (Formula(f"z = {formula}"), equation, note))


@explain_pre_activation.register
def _explain_quantization(
    op: Quantize, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,), (low, high) = list_sources(recording, element), op.integer_range
    unclipped = float(op.count_steps(np.asarray(x.value))) + op.zero_point
    q = make_constant(float(np.clip(unclipped, low, high)))
    constants = {"s": make_constant(op.scale), "p": make_constant(op.zero_point)}
    rounding, scaling = f"min(max(round(x / s) + p, {low}), {high})".replace("-", "−"), "s × (q − p)"
    note = (
        f"q is the {op.bit_count}-bit integer that stores x, with the scale s = {op.scale:.6g} "
        "and the zero point p."
    )
    blocks = (
        Formula(f"q = {rounding}"),
        Equation("q", substitute(rounding, x=x, **constants), q),
        Formula(f"z = {scaling}"),
        Equation("z", substitute(scaling, q=q, **constants), get_pre_activation(recording, element)),
        Note(note + " x is outside the range, so q saturates." * (unclipped < low or unclipped > high)),
    )
    return Section("Quantization", blocks)


@explain_pre_activation.register
def _explain_binary_function(
    op: BinaryFunction, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    a, b = list_sources(recording, element)
    equation = Equation("z", substitute(op.formula, a=a, b=b), get_pre_activation(recording, element))
    note = Note(f"a is {a.cell}, and b is {b.cell}.")
    return Section("Function of two branches", (Formula(f"z = {op.formula}"), equation, note))


@explain_pre_activation.register
def _explain_reduction(
    op: Reduce, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    if op.kind == "sum":
        return Section("Sum", (Formula("z = Σ xᵢ"), build_weighted_sum(recording, element, options, ("x",))))
    if op.kind == "mean":
        total = build_weighted_sum(recording, element, options, ("x", "1/n", "x/n"))
        return Section("Mean", (Formula("z = Σ xᵢ / n"), total))
    graph, z = recording.network.graph, get_pre_activation(recording, element)
    group = find_incoming(graph, element)
    x = recording.get_op_inputs(element.layer).gather_sources(group.dependencies).astype(np.float64)

    def get_term(i: int) -> Number:
        source = group.get_connection(graph, i).source
        assert source
        return get_value(recording, source)

    if op.kind in _SELECTIONS:
        heading, formula = _SELECTIONS[op.kind]
        scores = np.abs(x) if op.kind == "product" else x if op.kind.endswith("max") else -x
        selected = None if op.kind == "product" else int(scores.argmax())
        terms = {int(i): get_term(int(i)) for i in select_largest(scores, options.max_terms, selected)}
        rows = tuple(
            TableRow(str(term.cell), (term,), term.cell, "marked" if i == selected else "plain")
            for i, term in terms.items()
        )
        notes = [Note(f"The {len(rows)} listed are the most extreme of {len(x):,}.")] * (len(rows) < len(x))
        return Section(heading, (Formula(formula), Table(("x",), rows), Equation("z", (), z), *notes))
    is_norm, largest = op.kind == "norm", Number(float(x.max()))
    with np.errstate(all="ignore"):
        values = x * x if is_norm else np.exp(x - largest.value)
    column, formula = ("x²", "√(s)") if is_norm else ("exp(x − m)", "m + ln(s)")

    def build_term(i: int) -> Term:
        term = get_term(i)
        return Term(str(term.cell), term.cell, (term,), float(values[i]))

    total = build_sum(
        "s", ("x", column), values, build_term, Number(float(values.sum())), options, multiplies=False
    )
    blocks: list[ExplanationBlock] = [Formula("s = Σ xᵢ²" if is_norm else "s = Σ exp(xᵢ − m)"), total]
    if not total.unfinished:
        blocks += Formula(f"z = {formula}"), Equation("z", substitute(formula, s=total.total, m=largest), z)
        blocks += [] if is_norm else [Note("m is the largest x. Subtracting it prevents overflow.")]
    return Section("Euclidean norm" if is_norm else "Log-sum-exp", tuple(blocks))
