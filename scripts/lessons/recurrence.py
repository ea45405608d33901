"""The lessons on recurrent networks."""

from dataclasses import replace
from functools import partial

import numpy as np

import visnet
from lessons.pages import ARITHMETIC, build_page, compute_update, load_setup
from visnet.analysis.view_input import ViewInput
from visnet.formats.visnet.lesson import (
    ModelWithData,
    StepRef,
)
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import format_short
from visnet.model import engine
from visnet.workspace.sample import InputSample
from visnet.workspace.views import get_exportable_view

LONG_SEQUENCE_LENGTH, FORGET_BIAS = 30, 4


def describe_gradient_sizes(setup, sample, state="hidden"):
    """The gradient's size at the last and the first time step, as the Over time view labels them."""
    recording = engine.record(setup.model.network, sample.values, target=sample.target, loss="squared-error")
    view_input = ViewInput(setup.model, recording=recording)
    norms = get_exportable_view("states").compute_result(view_input).value.compute_gradient_norms(state)
    return f"{format_short(norms[-1], 2)} at the last step", f"{format_short(norms[0], 2)} at the first"


def build_long_setup(architecture, title, weights):
    model = visnet.load(f"input T={LONG_SEQUENCE_LENGTH}x1 | {architecture} last | dense 1").with_weights(
        weights
    )
    example = np.sin(np.arange(LONG_SEQUENCE_LENGTH, dtype=np.float32) * 0.7 + 1).round(1)[:, None]
    recipe = visnet.load("tiny-rnn").recipe
    return ModelWithData(replace(model, title=title, example=example, recipe=recipe, scaling_known=True))


def build_recurrence_lesson():
    tiny, target = load_setup("tiny-rnn"), np.ones(1, np.float32)
    sample, weights = InputSample(tiny.model.example, target), tiny.model.weights
    recording = compute_update(tiny.model, sample).before
    build_tiny_page = partial(build_page, tiny, sample=sample, view="unrolled", decimals=3)
    yield build_tiny_page(
        "One layer, used at every step",
        r"The four boxes are one layer at four moments: $h_t = \tanh(x_t W + h_{t-1} U + b)$. It reads a "
        "number $x$, and its own previous **hidden state** $h$. That state is all that it remembers.",
        panels=("Input",),
    )
    yield build_tiny_page(
        "The past enters the sum",
        "At t = 1, the first unit adds one term for the new input and one for each unit's state at t = 0. "
        "Press **→** to take them one by one. The weights are the same at every step.",
        at=StepRef("forward", "rnn", "hidden", grain="term", rank=4),
    )
    yield build_tiny_page(
        "Backpropagation through time",
        f"The output misses its target of 1 by {format_number(recording.after['output'][0] - 1, 3)}. This "
        "gradient enters at the last step. Press **→**: to reach the step before, it passes through the "
        "slope of tanh, and then through **U**.",
        at=StepRef("backward", "rnn", "hidden", grain="channel"),
    )
    yield build_tiny_page(
        "A shared weight collects every step",
        "Every step used this weight, so its gradient has a term for each, and they add up to "
        f"{format_number(recording.gradients.weights['rnn']['recurrent_weight'][0, 0], 3)}. The bars show "
        "that less and less of the gradient reaches the early steps.",
        select="rnn.recurrent_weight[0, 0]",
        direction="backward",
    )
    long = build_long_setup("rnn 2", "The same weights over a long sequence", weights)
    sample = InputSample(long.model.example, target)
    build_long_page = partial(build_page, sample=sample, view="states", panels=())
    last, first = describe_gradient_sizes(long, sample)
    yield build_long_page(
        long,
        "The gradient vanishes",
        f"The same weights now read {LONG_SEQUENCE_LENGTH} numbers. Each step back scales the gradient by "
        f"less than 1, so it falls from {last} to {first}. Training cannot find out what the early inputs "
        "should have done.",
    )
    doubled = weights | {"rnn.recurrent_weight": 2 * weights["rnn.recurrent_weight"]}
    exploding = build_long_setup("rnn 2 linear", "U doubled, without tanh", doubled)
    last, first = describe_gradient_sizes(exploding, sample)
    yield build_long_page(
        exploding,
        "Or it explodes",
        f"Without tanh, and with **U** doubled, the gradient grows from {last} to {first}. "
        "**Clipping** cures this, but nothing so simple brings back a gradient that has vanished.",
    )
    lstm_weights = {
        "lstm.weight": [[0.5, -0.5, 0.3, -0.3, 1, -0.8, 0.4, 0.6]],
        "lstm.recurrent_weight": np.tile([[0.1, -0.1], [0.1, 0.1]], 4),
        "lstm.bias": [0, 0, FORGET_BIAS, FORGET_BIAS, 0, 0, 0, 0],
    }
    lstm = build_long_setup("lstm 2", "An LSTM", lstm_weights | {"output.weight": weights["output.weight"]})
    forget_gate = engine.record(lstm.model.network, sample.values).intermediates["lstm"]["forget_gate"]
    yield build_long_page(
        lstm,
        "The LSTM adds a direct path",
        "Along the top runs the **cell state c**. No matrix and no tanh touch it: it is only scaled by the "
        f"**forget gate f**, here {forget_gate[2, 0]:.3f}, and added to. Click any of these numbers.",
        view="cell",
        select="lstm.forget_gate[2, 0]",
        panels=ARITHMETIC,
        decimals=3,
    )
    last, first = describe_gradient_sizes(lstm, sample, "cell")
    build_lstm_page = partial(build_long_page, lstm, options={"states": {"show": "cell state"}})
    yield build_lstm_page(
        "Its gradient survives",
        f"Going back, the cell state's gradient is multiplied by f, which a bias of {FORGET_BIAS} keeps near "
        f"1. It is {last}, and still {first}.",
    )
    yield build_lstm_page(
        "Your turn",
        "On the right is the bias of the first unit's forget gate. Change it to 0, and then go to "
        "`lstm.bias[3]` for the second's. Now f is about a half. How far back does the gradient reach?",
        select="lstm.bias[2]",
        panels=ARITHMETIC,
    )
