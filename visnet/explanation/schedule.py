"""Explains the learning rate that a schedule gives one update."""

import math

from visnet.explanation.document import Equation, ExplanationBlock, Formula, Note, Number
from visnet.explanation.terms import make_constant, substitute
from visnet.model import schedules
from visnet.model.recipe import Recipe, TrainingState


def explain_learning_rate(recipe: Recipe, state: TrainingState) -> list[ExplanationBlock]:
    """The blocks that derive η for the update after `state`. Empty while the rate is constant."""
    t = int(schedules.get_schedule_position(recipe, state.step - state.run_start))
    warmup, peak = schedules.get_warmup_length(recipe), recipe.learning_rate
    if t < warmup and recipe.schedule == "one-cycle":
        note = f"The one-cycle schedule has risen for {t:,} of {warmup:,.9g} steps, from p to q."
        formula, numbers = _describe_cosine(peak / schedules.ONE_CYCLE_START_DIVISOR, peak, t / warmup)
    elif t < warmup:
        note = f"This is step n = {t + 1:,} of N = {warmup:,} warm-up steps, up to the rate p."
        formula, numbers = "p n / (N + 1)", {"p": peak, "n": t + 1, "N": warmup}
    elif recipe.schedule == "constant":
        return []
    elif recipe.schedule == "step":
        interval = schedules.get_decay_interval(recipe)
        drop_count = int(t - warmup) // interval
        note = (
            f"Every {interval:,} steps the initial rate p is multiplied by {recipe.decay_factor:g}. "
            f"After {t:,} steps, those factors amount to f."
        )
        formula, numbers = "p f", {"p": peak, "f": recipe.decay_factor**drop_count}
    else:
        length = max(recipe.steps - warmup - (recipe.schedule == "one-cycle"), 1)
        note = f"The rate has fallen for {t - warmup:,.9g} of {length:,.9g} steps, from p to q."
        formula, numbers = _describe_cosine(peak, schedules.get_final_rate(recipe), (t - warmup) / length)
    parts = substitute(formula, **{symbol: make_constant(value) for symbol, value in numbers.items()})
    rate = Number(schedules.compute_next_rate(recipe, state), "small")
    if "c" in numbers:
        note += " c is the cosine of π times that fraction."
    return [Note(note), Formula(f"η = {formula}"), Equation("η", parts, rate)]


def _describe_cosine(start: float, end: float, fraction: float) -> tuple[str, dict[str, float]]:
    return "q + (p − q) (1 + c) / 2", {"p": start, "q": end, "c": math.cos(math.pi * fraction)}
