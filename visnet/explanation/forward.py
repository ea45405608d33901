"""Explains a neuron's pre-activation z. Every op that runs registers its own explanation here."""

import math
from functools import singledispatch

import numpy as np

from visnet.arrays import Shape
from visnet.explanation import recurrent, window_grids
from visnet.explanation.activations import explain_activation
from visnet.explanation.dependencies import find_incoming, find_outgoing
from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    ExplanationOptions,
    Formula,
    Note,
    Number,
    Section,
    Sum,
    Table,
    TableRow,
    Term,
)
from visnet.explanation.terms import (
    build_sum,
    get_pre_activation,
    get_symbol,
    get_value,
    make_constant,
    select_largest,
    substitute,
)
from visnet.formatting import format_count
from visnet.model.element import ElementRef
from visnet.model.recording import Recording
from visnet.ops import (
    NO_INDEX,
    Add,
    Affine,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Features,
    Flatten,
    Identity,
    Input,
    Multiply,
    Noise,
    Op,
    PReLU,
    Scale,
)
from visnet.ops.embedding import LookupOp
from visnet.ops.features import format_variable
from visnet.ops.movement import MovementOp
from visnet.ops.pool import MaxReduction, MeanReduction
from visnet.ops.recurrent import Recurrent


def explain_forward(recording: Recording, element: ElementRef, options: ExplanationOptions) -> list[Section]:
    """Explain a neuron from its inputs to its activation. At a term step, only the partial sum."""
    first = explain_pre_activation(recording.network.graph[element.layer].op, recording, element, options)
    if first.is_partial:
        return [first]
    return [first, *explain_activation(recording, element, options)]


def explain_weight_usage(recording: Recording, element: ElementRef) -> Section:
    """Explain which pre-activations a weight or bias contributes to."""
    graph, weight = recording.network.graph, get_value(recording, element)
    heading = (element.tensor or "").replace("_", " ").capitalize()
    blocks: list[ExplanationBlock] = [Equation(get_symbol(graph, element), (), weight)]
    if not (element.tensor or "").endswith(("weight", "bias")):
        return Section(heading, tuple(blocks))
    if not (groups := [group for group in find_outgoing(graph, element) if len(group.dependencies)]):
        return Section(heading, tuple(blocks))
    group = groups[0]
    connection = group.get_connection(graph, 0)
    if isinstance(op := group.layer.op, LookupOp):
        use_count = int(
            op.compute_weight_partials(recording.get_op_inputs(element.layer), group.dependencies).sum()
        )
        blocks.append(
            Note(f"This sample looks up row {element.index[0]} at {format_count(use_count, 'position')}.")
        )
    elif len(group.dependencies) > 1:
        blocks.append(
            Note(f"It is shared: {len(group.dependencies):,} of the layer's pre-activations use it.")
        )
    elif connection.source and group.layer.op.is_projection:
        x = get_value(recording, connection.source)
        blocks.append(
            Equation(
                "x w",
                substitute("x w", x=x, w=weight),
                Number(x.value * weight.value, cell=connection.target),
            )
        )
        blocks.append(
            Note(f"It multiplies {connection.source} in the pre-activation of {connection.target}.")
        )
    else:
        blocks.append(Note(f"It is part of the pre-activation of {connection.target}."))
    return Section(heading, tuple(blocks))


def build_weighted_sum(
    recording: Recording, element: ElementRef, options: ExplanationOptions, columns: tuple[str, ...]
) -> Sum:
    """z, or an intermediate, = Σ source × partial + offset. One column omits the partials, which are 1."""
    graph, op_inputs = recording.network.graph, recording.get_op_inputs(element.layer)
    group = find_incoming(graph, element)
    sources = op_inputs.gather_sources(group.dependencies)
    partials = group.layer.op.compute_partials(op_inputs, group.dependencies)
    products = sources.astype(np.float64) * partials

    def build_term(i: int) -> Term:
        source, weight = (connection := group.get_connection(graph, i)).source, connection.weight
        is_parameter = weight is not None and weight.is_parameter(graph)
        derivative = Number(
            float(partials[i]), "weight" if is_parameter else "value" if weight else "plain", weight
        )
        factors = (Number(float(sources[i]), "value", source), derivative) if len(columns) > 1 else ()
        return Term(str(source or "padding"), source, factors, float(products[i]))

    return build_sum(
        "z",
        columns,
        products,
        build_term,
        (get_value if element.tensor else get_pre_activation)(recording, element),
        options,
        _get_bias(recording, element),
    )


def _get_bias(recording: Recording, element: ElementRef) -> Number | None:
    graph, op_inputs = recording.network.graph, recording.get_op_inputs(element.layer)
    flat_index = element.to_flat_index(graph)
    if (offset := graph[element.layer].op.compute_offset(op_inputs, flat_index)) is None:
        return None
    bias = op_inputs.weights.get("bias")
    return Number(
        offset,
        "weight",
        None
        if bias is None
        else ElementRef.from_flat_index(graph, element.layer, flat_index % bias.size, "bias"),
    )


def list_sources(recording: Recording, element: ElementRef) -> list[Number]:
    graph = recording.network.graph
    group = find_incoming(graph, element)
    connections = (group.get_connection(graph, i) for i in range(len(group.dependencies)))
    return [get_value(recording, connection.source) for connection in connections if connection.source]


@singledispatch
def explain_pre_activation(
    op: Op, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    """There is no default, because another op's formula would show wrong arithmetic."""
    raise NotImplementedError(f"{type(op).__name__} is not registered with explain_pre_activation.")


@singledispatch
def explain_intermediate(
    op: Op, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    """Explain the value of intermediate `element.tensor`. Every op that declares any registers here."""
    raise NotImplementedError(f"{type(op).__name__} is not registered with explain_intermediate.")


explain_pre_activation.register(Recurrent, recurrent.explain_output)
explain_intermediate.register(Recurrent, recurrent.explain_value)


@explain_pre_activation.register
def _explain_dense(
    op: Dense, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    total = build_weighted_sum(recording, element, options, ("x", "w", "x w"))
    return Section("Pre-activation: weighted sum", (Formula(f"z = Σ xᵢ wᵢ{' + b' * op.bias}"), total))


@explain_pre_activation.register
def _explain_input(
    op: Input, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    normalization, raw = (
        recording.network.get_normalization(element.layer),
        get_pre_activation(recording, element),
    )
    mean, std = (
        each[element.index[-1] % len(each)] for each in (normalization.mean, normalization.deviation)
    )
    if (mean, std) == (0, 1):
        return Section("Input", (Equation("x", (), raw), Note("This input is not normalized.")))
    formula = "(raw − μ) / σ" if mean else "raw / σ"
    parts = substitute(formula, raw=raw, μ=Number(mean), σ=Number(std) if mean else make_constant(std))
    general_formula = f"x = {formula}" if mean else f"x = raw / {std:g}"
    return Section(
        "Input normalization", (Formula(general_formula), Equation("x", parts, get_value(recording, element)))
    )


@explain_pre_activation.register
def _explain_convolution(
    op: Conv, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    weighted_sum = build_weighted_sum(recording, element, options, ("x", "w", "x w"))
    if op.kernel == (1, 1) or max(op.kernel) > window_grids.MAX_GRID_SIDE:
        return Section("Convolution", (Formula(f"z = Σ xᵢ wᵢ{' + b' * op.bias}"), weighted_sum))
    formula = Formula(f"z = Σ patch × kernel{' + b' * op.bias}")
    return Section(
        "Convolution",
        (formula, *window_grids.build_convolution_blocks(op, recording, element, options, weighted_sum)),
    )


@explain_pre_activation.register
def _explain_max_pool(
    op: MaxReduction, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph, op_inputs = recording.network.graph, recording.get_op_inputs(element.layer)
    group = find_incoming(graph, element)
    argmax = int(op.compute_partials(op_inputs, group.dependencies).argmax())
    source = group.get_connection(graph, argmax).source
    assert source
    is_partial = options.last_term is not None and options.last_term < len(group.dependencies)
    window_block: ExplanationBlock | None = window_grids.build_pooling_grids(
        op, recording, element, options.last_term if is_partial else argmax
    )
    if window_block is None:
        connections = (
            group.get_connection(graph, int(i))
            for i in select_largest(op_inputs.gather_sources(group.dependencies), options.max_terms, argmax)
        )
        members = [connection.source for connection in connections if connection.source]
        rows = (
            TableRow(str(each), (get_value(recording, each),), each, "marked" if each == source else "plain")
            for each in members
        )
        window_block = Table(("x",), tuple(rows))
    if options.last_term is not None and is_partial:
        compared = op_inputs.gather_sources(group.dependencies)[: options.last_term + 1][
            group.dependencies.source[: options.last_term + 1] != NO_INDEX
        ]
        running_max = TableRow(
            "largest so far", (Number(float(compared.max(initial=-math.inf))),), style="total"
        )
        return Section(
            "Max pooling",
            (Formula("z = max xᵢ"), window_block, Table(("",), (running_max,), unfinished=True)),
        )
    z = Equation("z", (), Number(get_pre_activation(recording, element).value, "value", source))
    note = Note(f"{source} is the maximum. Only it gets a gradient from this window.")
    return Section("Max pooling", (Formula("z = max xᵢ"), window_block, z, note))


@explain_pre_activation.register
def _explain_average_pool(
    op: MeanReduction, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    grid = window_grids.build_pooling_grids(op, recording, element, options.last_term)
    total = build_weighted_sum(recording, element, options, ("x", "1/n", "x/n"))
    return Section("Average pooling", (Formula("z = Σ xᵢ / n"), *([grid] if grid else []), total))


@explain_pre_activation.register
def _explain_add(op: Add, recording: Recording, element: ElementRef, options: ExplanationOptions) -> Section:
    return Section(
        "Sum of branches", (Formula("z = Σ xᵢ"), build_weighted_sum(recording, element, options, ("x",)))
    )


@explain_pre_activation.register
def _explain_multiply(
    op: Multiply, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    factors = list_sources(recording, element)
    parts = tuple(part for x in factors for part in substitute(" × x", x=x))[1:]
    return Section(
        "Product of branches",
        (Formula("z = Π xᵢ"), Equation("z", parts, get_pre_activation(recording, element))),
    )


@explain_pre_activation.register(Identity)
@explain_pre_activation.register(MovementOp)
def _explain_copy(op: Op, recording: Recording, element: ElementRef, options: ExplanationOptions) -> Section:
    sources = list_sources(recording, element)
    if not sources:
        return Section(
            "Padding",
            (
                Equation("z", (), get_pre_activation(recording, element)),
                Note("This element is zero padding."),
            ),
        )
    source = sources[0].cell
    assert source
    blocks: list[ExplanationBlock] = [Table(("z",), (TableRow(str(source), (sources[0],), source),))]
    if isinstance(op, Flatten) and len(source.index) == 3:
        blocks += _explain_flat_index(op, source, recording.after[source.layer].shape, element.index[0])
    if isinstance(op, Identity):
        return Section("Input", tuple(blocks))
    return Section(f"{type(op).__name__}: copied unchanged", tuple(blocks))


def _explain_flat_index(op: Flatten, source: ElementRef, shape: Shape, index: int) -> list[ExplanationBlock]:
    formula = "(k H + r) W + c" if op.channels_first else "(r W + c) K + k"
    bindings = dict(zip("rckHWK", map(make_constant, (*source.index, *shape)), strict=True))
    order = "channel by channel" if op.channels_first else "row by row, a pixel's channels together"
    return [
        Formula(f"i = {formula}"),
        Equation("i", substitute(formula, **bindings), make_constant(index)),
        Note(f"Row r, column c, channel k of the H × W × K feature maps has flat index i: {order}."),
    ]


@explain_pre_activation.register
def _explain_affine(
    op: Affine, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,), index = list_sources(recording, element), element.index if op.per_element else element.index[-1:]
    w, b = (get_value(recording, ElementRef(element.layer, index, name)) for name in ("weight", "bias"))
    formula, numbers = "w x + b", {"w": w, "x": x, "b": b}
    if op.centered:
        formula = "w (x − μ) + b"
        numbers["μ"] = get_value(recording, ElementRef(element.layer, index, "mean"))
    equation = Equation("z", substitute(formula, **numbers), get_pre_activation(recording, element))
    return Section("Rescaling", (Formula(f"z = {formula}"), equation, Note("w and b are not trainable.")))


@explain_pre_activation.register
def _explain_scale(
    op: Scale, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,), w = (
        list_sources(recording, element),
        get_value(recording, ElementRef(element.layer, element.index[-1:], "weight")),
    )
    equation = Equation("z", substitute("w x", w=w, x=x), get_pre_activation(recording, element))
    return Section("Scaling", (Formula("z = w x"), equation, Note("Each channel has its own trained w.")))


@explain_pre_activation.register
def _explain_noise(
    op: Noise, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    distribution = f"a normal distribution with mean 0 and standard deviation {op.deviation:g}"
    note = (
        f"z is drawn from {distribution}, as in training."
        if element.layer in recording.dropout
        else f"A prediction uses the mean. Training draws z from {distribution}."
    )
    return Section("Noise", (Equation("z", (), get_pre_activation(recording, element)), Note(note)))


@explain_pre_activation.register
def _explain_prelu(
    op: PReLU, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    graph, z = recording.network.graph, get_pre_activation(recording, element)
    connection = find_incoming(graph, element).get_connection(graph, 0)
    assert connection.source and connection.weight
    x, w = get_value(recording, connection.source), get_value(recording, connection.weight)
    if x.value > 0:
        equation, note = Equation("z", (), x), "x is positive, so it passes unchanged."
    else:
        equation = Equation("z", substitute("w x", w=w, x=x), z)
        note = "x is not positive, so the slope w applies."
    return Section("PReLU", (Formula("z = x if x > 0, else w x"), equation, Note(note)))


@explain_pre_activation.register
def _explain_feature(
    op: Features, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    term, source = op.terms[element.index[0]], recording.network.graph[element.layer].inputs[0]
    # In descending order, so that x₁₀ is substituted before x₁.
    variables = {
        format_variable(index, len(recording.after[source])): get_value(
            recording, ElementRef(source, (index,))
        )
        for index in reversed(term.factors)
    }
    formula = " ".join(reversed(variables)) + "²" * term.is_square
    if term.frequency:
        formula = f"sin({term.frequency} {formula})" if term.frequency > 1 else f"sin({formula})"
    equation = Equation("z", substitute(formula, **variables), get_pre_activation(recording, element))
    meanings = ", and ".join(f"{name} is {number.cell}" for name, number in reversed(variables.items()))
    note = Note(f"{meanings}. A feature is a fixed function of the input, with no weights.")
    return Section("Feature", (Formula(f"z = {formula}"), equation, note))


@explain_pre_activation.register
def _explain_dropout(
    op: Dropout, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,), z = list_sources(recording, element), get_pre_activation(recording, element)
    factors, unit = recording.dropout.get(element.layer), op.unit
    if factors is None:
        note = f"Inference drops nothing. In training each {unit} is dropped with probability {op.rate:g}."
        return Section("Dropout", (Formula("z = x"), Equation("z", (), x), Note(note)))
    dropped_count, total_count = op.count_dropped(factors)
    summary = f"{dropped_count:,} of {total_count:,} {unit}s are dropped in this pass"
    if factors[element.index] == 0:
        dropped = Equation("z", substitute("x 0", x=x), z)
        return Section(
            "Dropout: dropped",
            (
                Formula("z = 0"),
                dropped,
                Note(f"{summary}, and this is {'one' if unit == 'unit' else 'in one'}."),
            ),
        )
    kept = Equation("z", substitute("x / (1 − p)", x=x, p=make_constant(op.rate)), z)
    note = f"{summary}. The rest are scaled up by {1 / (1 - op.rate):.4g}, so the expected sum is unchanged."
    return Section("Dropout: kept", (Formula("z = x / (1 − p)"), kept, Note(note)))


@explain_pre_activation.register
def _explain_batch_norm(
    op: BatchNorm, recording: Recording, element: ElementRef, options: ExplanationOptions
) -> Section:
    (x,) = list_sources(recording, element)
    w, b, mean, variance = (
        get_value(recording, ElementRef(element.layer, element.index[-1:], name))
        for name in ("weight", "bias", "mean", "variance")
    )
    std = math.sqrt(max(variance.value + op.epsilon, 0))
    normalized = Number((x.value - mean.value) / std if std else math.nan)
    formula, scaling = "(x − μ) / √(σ² + ε)", "γ x̂ + β"
    statistics = {"μ": mean, "σ²": variance, "ε": make_constant(op.epsilon)}
    blocks = (
        Formula(f"x̂ = {formula}"),
        Equation("x̂", substitute(formula, x=x, **statistics), normalized),
        Formula(f"z = {scaling}"),
        Equation("z", substitute(scaling, γ=w, β=b, x̂=normalized), get_pre_activation(recording, element)),
        Note(
            "μ and σ² are the running mean and variance, which a prediction uses. "
            "A training step uses those of its batch. γ and β are the layer's weight and bias."
        ),
    )
    return Section("Batch normalization", blocks)
