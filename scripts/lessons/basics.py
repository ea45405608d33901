"""The lessons on one sample through a small network: forward, backward and one update."""

from dataclasses import replace
from functools import partial

import numpy as np

import visnet
from lessons.pages import TRAIN, TRAINING, WITH_INPUT, build_page, build_view_page, compute_update, load_setup
from visnet.data.dataset import Dataset, Samples
from visnet.formats.visnet.lesson import (
    ModelWithData,
    StepRef,
)
from visnet.formatting import format_number
from visnet.model.recipe import Recipe
from visnet.workspace.sample import InputSample


def build_forward_lesson():
    iris = load_setup("iris", "iris")
    probabilities = iris.model.predict(iris.model.example)[0]
    yield build_page(
        iris,
        "Four numbers in, a species out",
        "A flower's four measurements enter on the left. Each line is a **weight**, and each circle a "
        "**neuron**. With its biases, this network is just 19 numbers. Press **Next** to see what it does "
        "with them.",
    )
    yield build_page(
        iris,
        "One multiplication at a time",
        "The first hidden neuron multiplies each input by the weight on its line, and adds up the products. "
        "Press **→** to take the next one, and watch the sum grow on the right.",
        at=StepRef("forward", "hidden", grain="term"),
    )
    yield build_page(
        iris,
        "Bias and activation function",
        r"Adding the **bias** gives the **pre-activation** $z = \sum x_i w_i + b$, and $a = \tanh z$ lies "
        "between −1 and 1. Without this nonlinearity, any number of layers would do no more than one. Press "
        "**→** for the second neuron.",
        at=StepRef("forward", "hidden", grain="node"),
    )
    yield build_page(
        iris,
        "The next layer does the same",
        "The hidden activations are the output layer's inputs. Each species gets its own weighted sum, "
        "called a **logit**.",
        at=StepRef("forward", "output", grain="node"),
    )
    yield build_page(
        iris,
        "Work out the next logit",
        "Versicolor reads the same two activations, through its own weights and its own bias.",
        ask=StepRef("forward", "output", grain="node", rank=1),
        tolerance=0.005,
    )
    yield build_page(
        iris,
        "Softmax makes probabilities",
        r"$a_i = e^{z_i} / \sum e^{z_k}$ turns the logits into positive numbers that add up to 1. "
        f"The largest, {probabilities.max():.4f}, is the prediction: "
        f"**{iris.model.class_names[probabilities.argmax()]}**.",
        at=StepRef("forward", "output", normalises=True),
    )
    yield build_page(
        iris,
        "Your turn",
        "Make the petal longer on the left, until the prediction is virginica. Click any neuron to see "
        "its arithmetic, or double-click a weight to change it.",
        panels=WITH_INPUT,
    )


def build_backpropagation_lesson():
    small = load_setup("backprop")
    model = small.model
    sample = InputSample(model.example, np.array([1, 0], np.float32))
    update = compute_update(model, sample)
    build_named_page = partial(build_page, small, sample=sample, textbook_names=True)
    yield build_named_page(
        "The loss",
        r"The targets are 1 and 0, and the **loss** $L = \frac{1}{2} \sum (a_i - t_i)^2$ is "
        f"{update.before.loss:.4f}. To learn, the network must find out how each weight moves that number.",
        at=StepRef("loss", "output"),
    )
    yield build_named_page(
        "Gradients start at the output",
        "The arrows now run backward. The "
        r"$\delta = \partial L / \partial z$ under a neuron says how fast the loss changes with its "
        "pre-activation: for o1, the error times the sigmoid's derivative. Press **→** for o2.",
        at=StepRef("backward", "output", grain="node"),
    )
    yield build_named_page(
        "A weight's gradient",
        r"$\partial L / \partial w_5 = \delta_{o_1} h_1$: the δ of the neuron that w5 leads to, times the "
        "value that it carried. A weight that carried 0 has a gradient of 0.",
        at=StepRef("backward", "output", "weight", grain="node"),
    )
    yield build_named_page(
        "Work out the next one",
        "Find w6 in the diagram. Which δ and which value make its gradient? Mind the sign.",
        ask=StepRef("backward", "output", "weight", grain="node", rank=1),
    )
    yield build_named_page(
        "Propagating δ backward",
        "h1 has no target. By the **chain rule**, it sums the later δs through its weights, and multiplies "
        r"by its own derivative: $\delta_{h_1} = (w_5 \delta_{o_1} + w_7 \delta_{o_2}) \, h_1 (1 - h_1)$.",
        at=StepRef("backward", "hidden", grain="node"),
    )
    yield build_named_page(
        "The same rule again",
        "A δ times a value, as before. These gradients are smaller, because each sigmoid on the way back "
        "multiplies by 0.25 at most.",
        at=StepRef("backward", "hidden", "weight", grain="node"),
    )
    yield build_named_page(
        "A whole layer at once",
        "Two matrix products give all of a layer's gradients, on the right. Press **F** for the forward "
        "pass, $W x + b$, and **B** to come back.",
        select="output",
        direction="backward",
    )
    yield build_named_page(
        "One gradient descent step",
        r"Each weight moves against its gradient, $w' = w - \eta \, \partial L / \partial w$, with a "
        "**learning rate** η of "
        f"{model.recipe.learning_rate:g}. Once all have moved, the loss is {update.after.loss:.4f}. "
        "Training is this, repeated.",
        at=StepRef("update", "output", "weight"),
    )
    exercise = model.with_frozen("hidden.bias", "output.bias").with_weights(
        {
            "hidden.weight": [[0.15, 0.25], [0.2, 0.3]],
            "hidden.bias": [0.35, 0.35],
            "output.weight": [[0.4, 0.5], [0.45, 0.55]],
            "output.bias": [0.6, 0.6],
        }
    )
    sample = InputSample(np.float32([0.05, 0.1]), np.float32([0.01, 0.99]))
    before, after = compute_update(exercise, sample).format_losses(4)
    yield build_page(
        ModelWithData(replace(exercise, title="A classic exercise", example=sample.values)),
        "Your turn",
        f"A classic exercise, with its biases frozen. **Ctrl+U** applies one update, and takes the loss from "
        f"{before} to {after}. **Ctrl+T** repeats it on this one sample. Click **Target** to change it.",
        sample=sample,
        select="output.weight[0, 0]",
        direction="backward",
        textbook_names=True,
    )


def build_descent_lesson():
    inputs = np.linspace(0, 3, 13, dtype=np.float32)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.3, inputs.shape).round(1).astype(np.float32)
    samples = Samples(inputs, 1.5 * inputs + 1 + noise)
    points = Dataset("Points near a line", samples, samples.take(slice(0)), ("x",))

    def build_line(layer, weights, rate, dataset=None):
        model = visnet.load(f"input 1 | {layer}").with_weights(weights)
        recipe = Recipe("sgd", rate, batch=len(samples), steps=40, loss="squared-error")
        return ModelWithData(replace(model, title="A line", recipe=recipe, initial_network=None), dataset)

    build_one_weight = partial(build_line, "dense 1 nobias", {"output.weight": [[0.5]]})
    one_weight = {
        "sample": InputSample(np.float32([2]), np.float32([4])),
        "select": "output.weight[0, 0]",
        "view": "descent",
        "textbook_names": True,
    }
    yield build_view_page(
        build_one_weight(0.1),
        "The gradient is a slope",
        lambda curve: (
            f"One neuron computes $w x$. As w changes, the loss follows this curve. Its slope is "
            f"{format_number(curve.gradient)}, so a step against it takes w to {curve.new_weight:.4f}. Press "
            "**Ctrl+U** a few times: the steps shrink as the curve flattens."
        ),
        **one_weight,
    )
    yield build_view_page(
        build_one_weight(0.6),
        "A step can be too long",
        lambda curve: (
            "The tangent is right only nearby. With a **learning rate** of 0.6, not 0.1, w jumps "
            f"over the minimum, and the loss rises from {curve.loss:.4f} to {curve.new_loss:.4f}."
        ),
        **one_weight,
    )
    yield build_view_page(
        build_line("dense 1", {"output.weight": [[-1]], "output.bias": [-1.5]}, 0.42, points),
        "Two weights make a surface",
        lambda surface: (
            f"This is the loss on {surface.sample_count} points, for every w and b. A step "
            "leaves its contour line at a right angle, so the path zigzags along a narrow valley. "
            f"{TRAIN} to take it. Then rewind, lower the rate and train again."
        ),
        view="loss-surface",
        side_view="curves",
        options={"loss-surface": {"x": "output.weight[0, 0]", "y": "output.bias[0]"}},
        panels=TRAINING,
        textbook_names=True,
    )
    iris = load_setup("iris", "iris", trained=False)
    yield build_page(
        iris,
        "A real network, in two directions",
        f"With {iris.model.network.graph.count_parameters()} weights, the surface cannot be drawn. This "
        "slice is the plane in which training moves them most, spanned by its **principal directions**.",
        view="loss-surface",
        side_view="graph",
        sample=InputSample.from_row(iris.dataset, "test", 0),
        panels=TRAINING,
        decimals=2,
    )
