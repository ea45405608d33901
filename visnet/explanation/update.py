"""Computes and explains one optimizer step on one sample, without applying it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from visnet.explanation.document import (
    Equation,
    ExplanationBlock,
    Formula,
    Note,
    Number,
    Section,
    Table,
    TableRow,
)
from visnet.explanation.schedule import explain_learning_rate
from visnet.explanation.terms import get_gradient, get_symbol, get_value, make_constant, substitute
from visnet.formatting import format_number
from visnet.kernels.clipping import NORM_EPSILON
from visnet.kernels.optimizers import EPSILON
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.engine.optimizer import get_moment_key
from visnet.model.recipe import Recipe, TrainingState
from visnet.model.recording import Recording
from visnet.model.schedules import compute_next_rate

OPTIMIZER_TITLES = {
    "sgd": "SGD",
    "momentum": "Momentum",
    "rmsprop": "RMSProp",
    "adam": "Adam",
    "adamw": "AdamW",
}


@dataclass(frozen=True, eq=False)
class WeightUpdate:
    recipe: Recipe
    before: Recording
    after: Recording
    """The same sample through the updated network."""
    old_state: TrainingState
    new_state: TrainingState

    @cached_property
    def gradient_norm(self) -> float:
        """The L2 norm of the gradients of all trainable tensors together. A tied tensor counts once."""
        assert self.before.gradients
        graph, gradients = self.before.network.graph, self.before.gradients.weights
        arrays = (
            gradients.get(users[0], {}).get(name.tensor)
            for name, users in graph.parameter_users.items()
            if graph.is_trainable(*name)
        )
        return math.hypot(*(float(np.linalg.norm(array)) for array in arrays if array is not None))

    def format_losses(self, decimals: int) -> tuple[str, str]:
        """The loss before and after the update."""
        return format_number(self.before.loss or 0, decimals), format_number(self.after.loss or 0, decimals)

    def get_moment(self, name: str, element: ElementRef) -> tuple[Number, Number]:
        """The optimizer's moment `name` for one weight, before and after the update."""
        assert element.tensor
        parameter = self.before.network.graph.parameter_names[element.layer][element.tensor]
        key = get_moment_key(self.recipe.optimizer, name, parameter)
        old, new = self.old_state.arrays.get(key), self.new_state.arrays[key]
        before = old[element.index] if old is not None and old.shape == new.shape else 0
        return Number(float(before), "small"), Number(float(new[element.index]), "small")


def compute_weight_update(
    recording: Recording, recipe: Recipe, state: TrainingState, dropout_seed: int | None = None
) -> WeightUpdate:
    """`recording` must have gradients, and have been recorded with `dropout_seed`."""
    assert recording.gradients
    network, new_state = engine.apply_gradients(recording.network, recording.gradients.weights, recipe, state)
    sample = recording.sample
    after = engine.record(
        network, sample, target=recording.target, loss=recording.loss_function, dropout_seed=dropout_seed
    )
    return WeightUpdate(recipe, recording, after, state, new_state)


def explain_update(update: WeightUpdate, element: ElementRef) -> Section:
    recipe = update.recipe
    w = get_value(update.before, element)
    new = get_value(update.after, element)
    g = get_gradient(update.before, element)
    weight_symbol = get_symbol(update.before.network.graph, element)
    blocks = explain_learning_rate(recipe, update.old_state)
    bindings = {weight_symbol: w, "η": make_constant(compute_next_rate(recipe, update.old_state))}

    def add_equation(symbol: str, formula: str, result: Number, **numbers: Number) -> None:
        blocks.append(Formula(f"{symbol} = {formula}"))
        blocks.append(Equation(symbol, substitute(formula, **bindings, **numbers), result))

    if recipe.class_weights is not None:
        blocks.append(
            Note("Class weights compare the samples of a batch, so they cancel for this single one.")
        )
    if recipe.augment:
        blocks.append(
            Note(f"This sample is used as shown. Training applies {', '.join(recipe.augment)} first.")
        )
    derivative = f"∂L/∂{weight_symbol}"
    if recipe.clip is not None:
        clipping, factor = _explain_clipping(update.gradient_norm, recipe.clip)
        clipped = Number(factor.value * g.value, "gradient")
        blocks += [*clipping, Equation(f"k {derivative}", substitute("k g", k=factor, g=g), clipped)]
        g, derivative = clipped, f"k {derivative}"
    assert element.tensor
    is_decayed = update.before.network.graph.parameter_specs[element.layer][element.tensor].decayed
    if is_decayed and (recipe.l1 or recipe.total_l2):
        l1, l2 = recipe.l1, recipe.total_l2
        regularized = Number(g.value + l2 * w.value + l1 * float(np.sign(w.value)), "gradient")
        parts = substitute("g + p w + q sign(w)", g=g, w=w, p=make_constant(l2), q=make_constant(l1))
        blocks += [
            Formula(f"g = {derivative} + {l2:g} {weight_symbol} + {l1:g} sign({weight_symbol})"),
            Equation("g", parts, regularized),
        ]
        g = regularized
    else:
        blocks.append(Equation(f"g = {derivative}", (), g))
    match recipe.optimizer:
        case "sgd":
            add_equation(f"{weight_symbol}′", f"{weight_symbol} − η g", new, g=g)
        case "momentum":
            old, velocity = update.get_moment("velocity", element)
            add_equation("v′", "μ v + g", velocity, μ=make_constant(recipe.momentum), v=old, g=g)
            add_equation(f"{weight_symbol}′", f"{weight_symbol} − η v′", new, **{"v′": velocity})
        case "rmsprop":
            old, square = update.get_moment("square", element)
            add_equation("v′", "α v + (1 − α) g²", square, α=make_constant(recipe.rms_decay), v=old, g=g)
            formula = f"{weight_symbol} − η g / (√(v′) + ε)"
            add_equation(f"{weight_symbol}′", formula, new, g=g, ε=make_constant(EPSILON), **{"v′": square})
        case "adam" | "adamw":
            averages, u, s, epsilon = _explain_adam_moments(update, element, g)
            blocks += averages
            formula = f"{weight_symbol} − η u / (√(s) + ε)"
            if recipe.decoupled_decay and is_decayed:
                blocks.append(Note("The weight decay λ bypasses the moments: that is the W in AdamW."))
                formula += f" − η λ {weight_symbol}"
            elif recipe.decoupled_decay:
                blocks.append(Note("Weight decay does not apply to this tensor."))
            decay = make_constant(recipe.decoupled_decay)
            add_equation(f"{weight_symbol}′", formula, new, u=u, s=s, ε=epsilon, λ=decay)
    return Section(f"{OPTIMIZER_TITLES[recipe.optimizer]} step", tuple(blocks))


def _explain_clipping(norm: float, max_norm: float) -> tuple[list[ExplanationBlock], Number]:
    """The blocks that derive the factor k by which clipping scales every gradient, and that factor."""
    factor = Number(min(1.0, max_norm / (norm + NORM_EPSILON)))
    blocks: list[ExplanationBlock] = [Equation("‖all gradients‖", (), Number(norm, "gradient"))]
    if factor.value == 1:
        return [*blocks, Note(f"That is within the clipping limit of {max_norm:g}, so k = 1.")], factor
    note = Note(f"That exceeds the clipping limit of {max_norm:g}, so every gradient is scaled by k.")
    parts = substitute("c / n", c=make_constant(max_norm), n=Number(norm, "gradient"))
    return [*blocks, note, Equation("k", parts, factor)], factor


def _explain_adam_moments(
    update: WeightUpdate, element: ElementRef, g: Number
) -> tuple[list[ExplanationBlock], Number, Number, Number]:
    """The blocks that derive Adam's two bias-corrected moments, their values, and ε."""
    (m, mean), (v, square) = update.get_moment("mean", element), update.get_moment("square", element)
    t = int(update.new_state.arrays[f"{update.recipe.optimizer}/updates"][0])
    beta1, beta2 = update.recipe.betas
    bias_corrections = [Number(1 - beta**t, "small") for beta in (beta1, beta2)]
    u = Number(mean.value / bias_corrections[0].value, "small")
    s = Number(square.value / bias_corrections[1].value, "small")
    blocks: list[ExplanationBlock] = [
        Formula("m′ = β₁ m + (1 − β₁) g"),
        Equation(
            "m′", substitute("b m + c g", b=make_constant(beta1), m=m, c=make_constant(1 - beta1), g=g), mean
        ),
        Formula("v′ = β₂ v + (1 − β₂) g²"),
        Equation(
            "v′",
            substitute("b v + c g²", b=make_constant(beta2), v=v, c=make_constant(1 - beta2), g=g),
            square,
        ),
        Note(f"This is update t = {t:,}. Both moments start from 0, so bias correction scales them up."),
        Formula("u = m′ / (1 − β₁ᵗ)"),
        Equation("u", substitute("m / c", m=mean, c=bias_corrections[0]), u),
        Formula("s = v′ / (1 − β₂ᵗ)"),
        Equation("s", substitute("v / c", v=square, c=bias_corrections[1]), s),
    ]
    return blocks, u, s, make_constant(EPSILON)


def build_update_table(update: WeightUpdate, elements: list[ElementRef], marked: ElementRef) -> Section:
    rows = (
        TableRow(
            str(list(element.index)),
            (
                get_value(update.before, element),
                get_gradient(update.before, element),
                get_value(update.after, element),
            ),
            element,
            "marked" if element == marked else "plain",
        )
        for element in elements
    )
    return Section("", (Table(("old", "gradient", "new"), tuple(rows)),))


def explain_loss_change(update: WeightUpdate) -> Section:
    assert update.before.loss is not None and update.after.loss is not None
    rows = (
        TableRow("before", (Number(update.before.loss),)),
        TableRow("after the update", (Number(update.after.loss),), style="marked"),
    )
    return Section("Loss on this sample", (Table(("",), rows),))
