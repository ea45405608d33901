"""The lessons on convolution, pooling and handwritten digits."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

import visnet
from lessons.pages import (
    CNN,
    TRAIN,
    TRAINING,
    build_page,
    find_max_activation,
    get_unlabeled_sample,
    load_setup,
)
from visnet.analysis.filters import FilterRef, compute_channel_terms
from visnet.data.compatibility import match_model_and_data
from visnet.data.open import open_data
from visnet.formats.visnet.lesson import (
    ModelWithData,
    StepRef,
)
from visnet.formatting import format_number
from visnet.model import engine
from visnet.model.recipe import Recipe
from visnet.training.evaluation import evaluate
from visnet.workspace.sample import InputSample


def build_tiny_setup(architecture):
    """Build `architecture` over tiny-conv's input image, reusing as many of its kernels as fit."""
    tiny, model = visnet.load("tiny-conv"), visnet.load(architecture)
    network = model.network
    for name, array in tiny.network.weights["conv"].items():
        layer = network.graph.layers[1].name
        if name in network.weights[layer]:
            network = network.with_tensor(layer, name, array[..., : network.graph.shapes[layer][-1]].copy())
    return ModelWithData(replace(model, network=network, title="Tiny convolution", example=tiny.example))


def build_convolution_lesson():
    plain, padded, strided = (
        build_tiny_setup(f"input 6x6x1 | conv = conv 1 3x3 {options}")
        for options in ("", "same", "same stride 2")
    )
    first_element = StepRef("forward", "conv", grain="node")
    yield build_page(
        plain,
        "The kernel slides over the image",
        "Lay the 3×3 **kernel** on a patch of the image, multiply elementwise and add up: that is one "
        "element of the output. Press **→** to slide it. The same nine weights serve everywhere.",
        at=first_element,
        decimals=0,
    )
    yield build_page(
        plain,
        "Work out an element",
        "The kernel stands on one patch. Move it a pixel to the right: what is the sum of the nine products?",
        ask=StepRef("forward", "conv", grain="node", rank=7),
        tolerance=0,
        decimals=0,
    )
    yield build_page(
        plain,
        "The kernel finds an edge",
        "This kernel takes its right column minus its left. So the output, a **feature map**, is positive "
        "where ink begins and negative where it ends. Point at any element to see its patch.",
        select="conv[3, 0, 0]",
        decimals=0,
    )
    yield build_page(
        padded,
        "Padding keeps the size",
        "A 3×3 window fits a 6×6 image only 4×4 times. A border of zeros, the **padding**, lets it stand "
        "on every pixel, so the output is 6×6 too.",
        at=first_element,
        decimals=0,
    )
    yield build_page(
        strided,
        "Stride skips positions",
        "With a **stride** of 2 the window jumps two pixels at a time, and the output has half the height "
        "and width. It needs padding only at the bottom and right. Press **→** to watch it jump.",
        at=first_element,
        decimals=0,
    )
    yield build_page(
        build_tiny_setup("input 6x6x1 | conv = conv 2 3x3 relu"),
        "Each kernel makes its own feature map",
        "The second kernel finds horizontal edges. The feature maps are the output's **channels**. Then "
        "**ReLU** turns every negative number into 0.",
        select="conv[0, 2, 1]",
        decimals=0,
    )
    yield build_page(
        color := load_setup("tiny-rgb-conv"),
        "A color image has three channels",
        "This image is 5×5×3: a red, a green and a blue number for each pixel. A kernel is as deep as its "
        "input, so it has three **slices**. The weights are [3, 3, 3, 2]: height, width, depth, and 2 "
        "**filters**.",
        panels=(),
        decimals=0,
    )
    recording = engine.record(color.model.network, color.model.example)
    terms = compute_channel_terms(recording, FilterRef("conv", 0))[0, 1]
    addition = " + ".join(format_number(term, 0) for term in terms).replace("+ −", "− ")
    yield build_page(
        color,
        "One slice for each channel, summed",
        f"Each slice slides over its own channel. The three results are added: {addition} = "
        f"{terms.sum():.0f}. "
        f"Then the filter's one **bias** makes it {recording.before['conv'][0, 1, 0]:.0f}. Three channels "
        "go in, and one feature map comes out.",
        select="conv[0, 1, 0]",
        view="filter",
        panels=(),
        decimals=0,
    )
    yield build_page(
        color,
        "Another filter, another channel",
        "The first filter found red beside blue. This one has slices of its own, and finds blue above "
        "green. Press **→** to slide all three windows together.",
        at=StepRef("forward", "conv", grain="node", rank=9),
        view="filter",
        options={"filter": {"layer": "conv", "filter": 1}},
        panels=(),
        decimals=0,
    )
    yield build_page(
        lenet := load_setup("lenet", "mnist-sample"),
        "Learned kernels, layer on layer",
        "Nobody chose these kernels: training did. In the second convolution each one reaches through all "
        "six channels before it, and so combines edges into strokes. Click a kernel to see how.",
        select=find_max_activation(lenet, "conv2"),
        sample=get_unlabeled_sample(lenet),
        decimals=2,
    )


def build_pooling_lesson():
    max_pooling, average_pooling = (
        build_tiny_setup(f"input 6x6x1 | pool = {kind} 2") for kind in ("maxpool", "avgpool")
    )
    first_element = StepRef("forward", "pool", grain="node")
    shifted = max_pooling.model.example.copy()
    shifted[[0, 1]] = shifted[[1, 0]]
    yield build_page(
        max_pooling,
        "Keep the maximum",
        "**Max pooling** cuts a feature map into 2×2 blocks and keeps the maximum of each. It has no "
        "weights. Press **→** to go from block to block.",
        at=first_element,
        decimals=0,
    )
    yield build_page(
        max_pooling,
        "Invariance to small shifts",
        "The top stroke now lies one row higher, and the output has not changed. Pooling keeps *that* "
        "something was found, and only roughly *where*.",
        sample=InputSample(shifted),
        select="pool[0, 1, 0]",
        decimals=0,
    )
    yield build_page(
        average_pooling,
        "Or take the mean",
        "**Average pooling** shrinks the feature map as much, but a thin stroke fades into its background.",
        at=first_element,
        decimals=2,
    )
    yield build_page(
        load_setup("tiny-conv"),
        "After a convolution",
        "Each channel is pooled by itself. A quarter of the numbers remain, and each covers a larger "
        "part of the image.",
        select="output[1, 0, 0]",
        decimals=0,
    )
    yield build_page(
        lenet := load_setup("lenet", "mnist-sample"),
        "In a real network",
        "Two rounds of convolution and pooling take a digit from 28×28 to 5×5. One element of the last "
        "feature maps depends on 16×16 pixels: its **receptive field**.",
        select=find_max_activation(lenet, "pool2"),
        sample=get_unlabeled_sample(lenet),
        decimals=2,
    )


def draw_digit_examples(digits, row_count=2):
    """A PNG file with a column of examples for each digit."""
    train_samples, stream = digits.train, io.BytesIO()
    columns = [
        np.vstack(train_samples.inputs[train_samples.targets == digit][:row_count]) for digit in range(10)
    ]
    Image.fromarray(255 - np.hstack(columns)[..., 0].astype(np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def build_mnist_lesson():
    digits = open_data("mnist-sample")
    linear = visnet.load("input 28x28x1 | flatten | dense 10 softmax")
    recipe = Recipe(batch=50, steps=2000, l2=1e-3)
    linear = ModelWithData(
        *match_model_and_data(replace(linear, title="One layer", recipe=recipe), digits, fresh=True)
    )
    trained = load_setup(CNN, "mnist-sample")
    evaluation = evaluate(trained.model, trained.dataset)
    worst = int(evaluation.mistakes()[0])
    yield build_page(
        linear,
        "Start with one layer",
        f"Each of ten outputs has a weight for every pixel, all random for now. {TRAIN}: from "
        f"{len(digits.train):,} handwritten digits, the weights grow into a template for each.",
        images=(draw_digit_examples(digits),),
        panels=TRAINING,
        side_view="curves",
        decimals=2,
    )
    yield build_page(
        load_setup("mnist-fast", "mnist-sample", trained=False),
        "Kernels learn to find edges",
        f"A convolutional network's kernels also start as noise. {TRAIN}, and watch the first layer's turn "
        "into detectors of edges and strokes.",
        panels=TRAINING,
        view="kernels",
        side_view="curves",
    )
    yield build_page(
        load_setup(CNN, "mnist-sample", trained=False),
        "A larger network",
        f"This network has {trained.model.network.graph.count_parameters():,} weights, and also begins by "
        f"guessing. {TRAIN} to start or pause. Each step looks at {trained.model.recipe.batch} digits and "
        "moves every weight a little.",
        panels=TRAINING,
        side_view="curves",
    )
    yield build_page(
        trained,
        "After training on all of MNIST",
        f"It makes {len(evaluation.mistakes())} mistakes in {len(digits.test):,} digits that it never saw. "
        "The confusion matrix shows which it mixes up: click a cell to see them.",
        panels=("Input",),
        view="confusion",
    )
    yield build_page(
        trained,
        "Its most confident mistake",
        f"This {digits.test.targets[worst]} is predicted as a {evaluation.predicted[worst]}. The inspector's "
        "**Attribution** tab shows the pixels that contributed to that prediction.",
        sample=InputSample.from_row(digits, "test", worst),
        decimals=2,
    )
    yield build_page(
        trained,
        "Your turn",
        "Draw a digit on the left, and watch the feature maps update. How little does it take to turn a 3 "
        "into an 8?",
        panels=("Input",),
        decimals=2,
    )
