"""The lessons on training: initial weights, optimizers, batch normalization and overfitting."""

from dataclasses import replace

import numpy as np

import visnet
from lessons.pages import (
    TRAIN,
    TRAINING,
    build_page,
    build_view_page,
    find_max_activation,
    get_unlabeled_sample,
)
from visnet.analysis.neuron_responses import RESPONSES_OPTION
from visnet.data.compatibility import match_model_and_data
from visnet.data.dataset import Dataset, Samples
from visnet.data.open import open_data
from visnet.data.options import DataOptions
from visnet.formats.visnet.lesson import (
    ModelWithData,
    StepRef,
)
from visnet.formatting import format_number
from visnet.gui.analysis.charts import get_header_scores
from visnet.gui.analysis.plotting import format_short
from visnet.model.recipe import Recipe
from visnet.training.evaluation import evaluate
from visnet.training.run import reinitialize_model, train
from visnet.workspace.sample import InputSample

BOUNDARY_AND_CURVES = {
    "view": "boundary",
    "side_view": "curves",
    "options": {"boundary": {"neurons": False, "test": False}},
}


def strip_optimizer_state(model):
    """Also drops the per-layer curves, to keep the file small."""
    curves = {name: curve.astype(np.float32) for name, curve in model.curves.items() if " of " not in name}
    return replace(model, state=replace(model.state, arrays={}), curves=curves)


def build_initialization_lesson():
    points = open_data("circle")

    def build_scale_page(title, activation, initializer, scale, problem, notes):
        """`notes` has fields for the spread of the first and the last hidden layer."""
        text = f"input 2 | {' | '.join([f'dense 20 {activation}'] * 5)} | dense 2 softmax"
        recipe = Recipe("sgd", 0.05, steps=1000, initialiser=initializer, init_scale=scale)
        model = reinitialize_model(replace(visnet.load(text), title=title, recipe=recipe))

        def format_notes(distributions):
            first, *_, last, _ = distributions.layers
            assert last.problem == problem, f"{title}: the last hidden layer is {last.problem!r}"
            return notes.format(first=format_short(first.deviation, 2), last=format_short(last.deviation, 2))

        setup = ModelWithData(*match_model_and_data(model, points, fresh=True))
        return build_view_page(
            setup, title, format_notes, view="layers", options={"layers": {"curves": False}}, panels=TRAINING
        )

    yield build_scale_page(
        "Why not start at zero?",
        "tanh",
        "zero",
        1,
        "constant",
        "Each shape is a histogram of one layer's activations. With all weights at 0, every hidden neuron "
        f"gives 0 for every input, and no gradient reaches it. {TRAIN}: the accuracy stays at guessing.",
    )
    yield build_scale_page(
        "Too small: the signal vanishes",
        "tanh",
        "gaussian",
        0.03,
        "vanishing",
        "Random weights make the neurons differ. But with σ = 0.03, each layer shrinks the **spread** of its "
        f"input, from {{first}} to {{last}}, and the gradients are as tiny. {TRAIN}: still nothing.",
    )
    yield build_scale_page(
        "Too large: tanh saturates",
        "tanh",
        "gaussian",
        3,
        "saturated",
        "With σ = 3, nearly every activation is −1 or 1, where tanh is flat. The few in between pass on "
        "huge gradients, which grow toward the first layer, so training is erratic.",
    )
    yield build_scale_page(
        "Glorot keeps the spread",
        "tanh",
        "glorot",
        1,
        "",
        r"A sum of $n$ random terms grows like $\sqrt n$, so **Glorot initialization** scales the weights "
        rf"by about $1 / \sqrt n$. The spread goes from {{first}} to {{last}}. {TRAIN}: the same network "
        "now learns.",
    )
    yield build_scale_page(
        "ReLU has no ceiling",
        "relu",
        "gaussian",
        2,
        "exploding",
        "ReLU does not saturate, so weights with σ = 2 multiply the spread in every layer, from {first} to "
        "{last}. The line at 0 stands for the values that ReLU has zeroed.",
    )
    yield build_scale_page(
        "He makes up for ReLU",
        "relu",
        "he",
        1,
        "",
        "ReLU zeroes half of the values, so **He initialization** doubles the weights' variance, to $2 / n$. "
        "The spread goes from {first} to {last}. Try another scale under **More… > Weights**, "
        "then **Ctrl+R**.",
    )


def build_optimizers_lesson():
    rng = np.random.default_rng(0)
    # Orthogonal columns make the weights the axes of the valley. The second is five times as large.
    inputs = (np.linalg.qr(rng.normal(size=(64, 2)))[0] * 8 * (1, 5)).astype(np.float32)
    samples = Samples(inputs, (inputs @ [[3], [1]] + rng.normal(0, 1, (64, 1))).astype(np.float32))
    points = Dataset("Two unequal features", samples, samples.take(slice(0)), ("small", "large"))
    model = visnet.load("input 2 | dense 1 nobias").with_weights({"output.weight": [[-1], [2]]})
    model = replace(model, title="A narrow valley", initial_network=None, scaling_known=True)

    def build_setup(optimizer, rate, batch=64, steps=60, **settings):
        recipe = Recipe(optimizer, rate, batch, steps, loss="squared-error", **settings)
        return ModelWithData(replace(model, recipe=recipe), points)

    def build_path_page(setup, title, notes):
        """`notes` can name the fields of the recipe."""
        options = {"paths": "preview", "x": "output.weight[0, 0]", "y": "output.weight[1, 0]"}
        return build_page(
            setup,
            title,
            notes.format_map(vars(setup.model.recipe)),
            view="loss-surface",
            options={"loss-surface": options},
            panels=TRAINING,
            textbook_names=True,
        )

    yield build_path_page(
        build_setup("sgd", 0.02),
        "One rate for a narrow valley",
        "One input is larger than the other, so the loss is steep along w2 and shallow along w1. At a rate "
        "of {learning_rate}, **SGD** drops into the valley at once, and after {steps} steps is still "
        "crawling along it.",
    )
    yield build_path_page(
        build_setup("sgd", 0.076),
        "A higher rate zigzags",
        "At {learning_rate} it gets there, but every step overshoots the steep direction. A little "
        "higher, and it would diverge: type 0.085 as the learning rate below.",
    )
    yield build_path_page(
        build_setup("momentum", 0.02, momentum=0.8),
        "Momentum gathers speed",
        "**Momentum** steps along a decaying sum of all gradients so far. Those across the valley alternate "
        "and cancel, and those along it add up. At the first page's rate of {learning_rate}, it arrives.",
    )
    yield build_path_page(
        build_setup("rmsprop", 0.1, rms_decay=0.9),
        "RMSProp gives each weight its own rate",
        "**RMSProp** divides each weight's gradient by its recent size. Steep or shallow, both weights then "
        "move equally fast, so the path starts diagonally.",
    )
    yield build_path_page(
        adam := build_setup("adam", 0.2),
        "Adam does both",
        "**Adam** takes momentum's mean of the gradients, and divides it by RMSProp's size. It sets out "
        "diagonally, swings past the valley's floor, and settles.",
    )
    yield build_page(
        adam,
        "Adam, number by number",
        "On the right, $u$ is the mean of the gradient and $s$ that of its square. In the first update, "
        rf"$u / \sqrt s$ is ±1, so a weight moves by the learning rate, {adam.model.recipe.learning_rate}, "
        "whatever its gradient.",
        sample=InputSample(np.float32([1, 5]), np.float32([6])),
        at=StepRef("update", "output", "weight", grain="node"),
        textbook_names=True,
    )
    yield build_path_page(
        build_setup("adam", 0.3, batch=1, steps=192),
        "Small batches never settle",
        "With a batch size of {batch}, each gradient is a noisy estimate. At a constant rate, the weights "
        "keep wandering around the minimum.",
    )
    yield build_path_page(
        build_setup("adam", 0.3, batch=1, steps=192, schedule="cosine"),
        "A schedule calms them",
        "A **cosine schedule** lowers the rate from {learning_rate} to 0: long steps to get there, and short "
        "ones to settle. **More… > Schedule** draws it, and has others to try.",
    )


def build_batchnorm_lesson():
    model = visnet.load("input 4 | batchnorm | dense 3 softmax")
    # Without `initial_network`, matching the data does not standardize the measurements.
    model = replace(
        model,
        title="Batch normalization",
        initial_network=None,
        recipe=Recipe(learning_rate=0.01, batch=8, steps=600),
    )
    untrained = ModelWithData(*match_model_and_data(model, open_data("iris")))
    trained = replace(untrained, model=strip_optimizer_state(train(untrained.model, untrained.dataset)))

    def select_batch(number):
        return {"view": "batch", "options": {"batch": {"channel": 2, "batch": number}}, "panels": ()}

    yield build_view_page(
        untrained,
        "Normalize by the batch",
        lambda batch: (
            f"A training step sees {len(batch.rows)} flowers. Their petal lengths have mean "
            f"μ = {batch.mean:.4f} and variance σ² = {batch.variance:.4f}. **Batch normalization** "
            r"computes $\hat x = (x - \mu) / \sqrt{\sigma^2 + \varepsilon}$, which has mean 0 and variance 1."
        ),
        **select_batch(1),
    )
    yield build_view_page(
        untrained,
        "Each batch has its own statistics",
        lambda batch: (
            f"For these flowers μ = {batch.mean:.4f}. So a flower's x̂ depends on the others "
            "in its batch, which adds noise to training. Move the sliders for other batches and channels."
        ),
        **select_batch(2),
    )
    yield build_view_page(
        trained,
        "Then scale and shift",
        lambda batch: (
            "Mean 0 and variance 1 may not suit the next layer, so training learns a scale and a "
            r"shift per channel: $z = \gamma \hat x + \beta$. Here γ has gone from 1 to "
            f"{format_number(batch.parameters['weight'])}, and "
            f"β from 0 to {format_number(batch.parameters['bias'])}."
        ),
        **select_batch(1),
    )
    mean, variance = (trained.model.weights[f"norm.{name}"][2] for name in ("mean", "variance"))
    yield build_page(
        trained,
        "A prediction has no batch",
        "Training keeps **running averages** of the batches' statistics, and a single flower is normalized "
        f"by those: μ = {mean:.2f} and σ² = {variance:.2f} for the petal length.",
        decimals=2,
        select="norm[2]",
        sample=get_unlabeled_sample(trained),
    )


def build_overfitting_lesson():
    points = open_data("circle", DataOptions(noise=0.9, test_fraction=0.8))

    def build_setups(title, layer):
        model = visnet.load(f"input 2 | {layer} | {layer} | dense 2 softmax")
        recipe = Recipe(learning_rate=0.01, batch=20, steps=4000)
        model, data = match_model_and_data(replace(model, title=title, recipe=recipe), points, fresh=True)
        return ModelWithData(model, data), ModelWithData(strip_optimizer_state(train(model, data)), data)

    def get_displayed_accuracies(setup):
        scores = get_header_scores(setup.model, evaluate(setup.model, setup.dataset))
        return scores["training accuracy"], scores["test accuracy"]

    untrained, overfitted = build_setups("Overfitting", "dense 16 relu")
    _, with_dropout = build_setups("Dropout", "dense 16 relu | dropout 0.3")
    # Unlike ReLU, tanh has no zeros that could be mistaken for dropped neurons.
    _, small_dropout = build_setups("Dropout", "dense 6 tanh | dropout 0.3")
    (train_accuracy, test_accuracy), (dropout_train_accuracy, dropout_test_accuracy) = (
        get_displayed_accuracies(overfitted),
        get_displayed_accuracies(with_dropout),
    )
    yield build_page(
        untrained,
        "Few points, much noise",
        f"The true rule is a circle, but the {len(points.train)} training points are noisy. Another "
        f"{len(points.test)} are held out for testing. {TRAIN} and watch the boundary bend, and the two "
        "loss curves separate.",
        panels=TRAINING,
        **BOUNDARY_AND_CURVES,
    )
    yield build_page(
        overfitted,
        "It has memorized the noise",
        f"Its training accuracy is {train_accuracy:.1%}, but its test accuracy only {test_accuracy:.1%}. The "
        "boundary bends around single points, and the test loss has been rising. This is **overfitting**.",
        panels=TRAINING,
        **BOUNDARY_AND_CURVES,
    )
    yield build_page(
        small_dropout,
        "Dropout",
        "In each training step, **dropout** zeroes a random 30% of the neurons, drawn in dashes, and "
        "scales up the rest. No neuron can rely on another being there. This is a small tanh network.",
        select=find_max_activation(small_dropout, "dropout1", dropout_seed=4),
        decimals=2,
        dropout_seed=4,
        options={"graph": {RESPONSES_OPTION: False}},
    )
    yield build_page(
        with_dropout,
        "The gap closes",
        f"With dropout, the training accuracy is {dropout_train_accuracy:.1%} and the test accuracy "
        f"{dropout_test_accuracy:.1%}, and the test loss stays down. **Ctrl+R** and then **Ctrl+T** retrain "
        "it from scratch.",
        panels=TRAINING,
        **BOUNDARY_AND_CURVES,
    )
