"""The models and lessons that ship with visnet.

scripts/build_gallery.py trains the weight files, and scripts/build_lessons.py writes the lessons.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from visnet.data.builtin.sequences import (
    SHAKESPEARE_CHARACTERS,
    build_shakespeare_encoding,
    build_sort_encoding,
)
from visnet.files import get_resource_path
from visnet.model.architecture_text import parse_architecture
from visnet.model.encoding import Encoding
from visnet.model.initializers import initialize_network
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION, Normalization
from visnet.model.provenance import IRIS, MNIST, BuiltInSplit, Provenance
from visnet.model.recipe import Recipe, TrainingState
from visnet.model.tokenizer import build_tokenizer

InlineWeights = Mapping[str, Mapping[str, ArrayLike]]


@dataclass(frozen=True)
class GalleryModel:
    title: str
    summary: str
    architecture: str
    recipe: Recipe = field(default_factory=Recipe)
    data_name: str | None = None
    normalization: Normalization = NO_NORMALIZATION
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    example: ArrayLike | None = None
    weights: InlineWeights = field(default_factory=dict)
    """Inline weights. Layers with neither these nor a weight file are randomly initialized."""
    has_weight_file: bool = False
    build_encoding: Callable[[], Encoding] = Encoding
    """A function, so that the tokenizers package loads only for a model that needs it."""
    trained_on: tuple[BuiltInSplit, ...] = ()
    """The training sets of its weights. Empty for weights that were chosen, not trained."""

    def build_untrained(self) -> Model:
        return self.build_model({})

    def build_model(self, weights: InlineWeights) -> Model:
        graph = parse_architecture(self.architecture)
        arrays = {
            layer: {name: np.array(values, np.float32) for name, values in tensors.items()}
            for layer, tensors in weights.items()
        }
        network = initialize_network(
            graph,
            self.normalization,
            initializer=self.recipe.initialiser,
            scale=self.recipe.init_scale,
            fixed_weights=arrays,
        )
        example, shape = self.example, graph.input_shape
        return Model(
            network,
            self.title,
            self.feature_names,
            self.class_names,
            encoding=self.build_encoding(),
            example=None if example is None else np.array(example, np.float32).reshape(shape),
            data_name=self.data_name,
            recipe=self.recipe,
            state=TrainingState(provenance=Provenance(built_in_splits=self.trained_on if weights else ())),
        )


def _define_mnist_model(title: str, summary: str, layers: str, recipe: Recipe) -> GalleryModel:
    digits = tuple("0123456789")
    architecture = f"input 28x28x1 | {layers} | dense 10 softmax"
    return GalleryModel(
        title,
        summary,
        architecture,
        recipe,
        "mnist",
        PIXEL_NORMALIZATION,
        (),
        digits,
        has_weight_file=True,
        trained_on=(MNIST,),
    )


def _define_character_model(title: str, summary: str, layers: str, recipe: Recipe) -> GalleryModel:
    """In `layers`, {size} is the size of the vocabulary."""
    return GalleryModel(
        title,
        summary,
        f"input T=64 int | {layers.format(size=len(SHAKESPEARE_CHARACTERS))}",
        recipe,
        "shakespeare",
        has_weight_file=True,
        build_encoding=build_shakespeare_encoding,
        trained_on=(BuiltInSplit("shakespeare"),),
    )


GALLERY = {
    "iris": GalleryModel(
        "Iris",
        "Four measurements, three species: J. McCaffrey's worked example.",
        "input 4 | dense 2 tanh | dense 3 softmax",
        Recipe(learning_rate=0.01, batch=5, steps=5000, initialiser="glorot"),
        "iris",
        feature_names=("sepal length", "sepal width", "petal length", "petal width"),
        class_names=("setosa", "versicolor", "virginica"),
        example=(6.9, 3.1, 4.6, 1.3),
        trained_on=(IRIS,),
        weights={
            "hidden": {
                "weight": [[0.6100, 0.9274], [0.7152, 0.9519], [-1.0855, -0.5259], [-1.0687, -0.7244]],
                "bias": [0.1468, 0.0360],
            },
            "output": {
                "weight": [[3.2200, -0.7311, -4.1944], [-0.8545, 0.3553, 0.0244]],
                "bias": [0.1859, 0.6735, -0.8595],
            },
        },
    ),
    "xor": GalleryModel(
        "XOR",
        "The smallest problem that needs a hidden layer, solved with integer weights.",
        "input 2 | dense 2 relu | dense 1",
        Recipe("sgd", 0.1, loss="squared-error"),
        feature_names=("a", "b"),
        example=(1, 0),
        weights={
            "hidden": {"weight": [[1, 1], [1, 1]], "bias": [0, -1]},
            "output": {"weight": [[1], [-2]], "bias": [0]},
        },
    ),
    "backprop": GalleryModel(
        "Backpropagation by hand",
        "A 2-2-2 sigmoid network with squared error. Type in your textbook's weights.",
        "input 2 | dense 2 sigmoid | dense 2 sigmoid",
        Recipe("sgd", 0.5, batch=1, loss="squared-error"),
        example=(0.5, 1.0),
        weights={
            "hidden": {"weight": [[0.2, -0.4], [0.7, 0.3]], "bias": [0.1, -0.2]},
            "output": {"weight": [[0.6, -0.5], [-0.3, 0.8]], "bias": [0.2, 0.1]},
        },
    ),
    "spiral": GalleryModel(
        "Spiral",
        "Untrained. Press Train and watch the decision boundary wind itself up.",
        "input 2 | dense 8 tanh | dense 8 tanh | dense 2 softmax",
        Recipe(learning_rate=0.015, batch=100, steps=6000),
        "spiral",
        class_names=("A", "B"),
    ),
    "tiny-conv": GalleryModel(
        "Tiny convolution",
        "Two edge detectors over a 6x6 image, with every number in view.",
        "input 6x6x1 | conv 2 3x3 relu | maxpool 2",
        example=[
            [0, 0, 0, 0, 0, 0],
            [0, 3, 3, 3, 2, 0],
            [0, 0, 0, 1, 3, 0],
            [0, 0, 0, 3, 1, 0],
            [0, 0, 2, 2, 0, 0],
            [0, 0, 3, 0, 0, 0],
        ],
        weights={
            "conv": {
                "weight": np.dstack([[[-1, 0, 1]] * 3, [[-1] * 3, [0] * 3, [1] * 3]])[:, :, None],
                "bias": [0, -1],
            }
        },
    ),
    "tiny-rnn": GalleryModel(
        "Tiny recurrent network",
        "Two units read four numbers, one at a time, with every number in view.",
        "input T=4x1 | rnn 2 last | dense 1",
        Recipe("sgd", 0.1, batch=1, loss="squared-error"),
        example=(1, 0.5, 0, -0.5),
        weights={
            "rnn": {"weight": [[1, -0.5]], "recurrent_weight": [[0.5, 0.3], [-0.2, 0.6]], "bias": [0, 0.1]},
            "output": {"weight": [[1.0], [-0.5]], "bias": [0.2]},
        },
    ),
    "tiny-attention": GalleryModel(
        "Tiny attention",
        "One head finds out which kind of bank is meant, with every number in view.",
        "input T=3 int | embedding 7 2 | query = dense 2 nobias | key = dense 2 nobias from embedding"
        " | value = dense 2 nobias from embedding | attention 1 causal from query key value"
        " | add from embedding attention | dense 7 softmax nobias",
        Recipe("sgd", 0.1, batch=1),
        example=(1, 2, 4),
        build_encoding=lambda: Encoding(
            tokenizer=build_tokenizer("words", ("the", "river", "savings", "bank", "floods", "lends"))
        ),
        weights={
            "embedding": {
                "weight": np.array([[0, 0], [0, -0.5], [2, 1], [-2, 1], [0, -1], [1, -2], [-1, -2]])
            },
            "query": {"weight": [[1, 0], [0, -2]]},
            "key": {"weight": np.array([[0.5, 0], [0, 1]])},
            "value": {"weight": np.array([[1, 0], [0, 0.5]])},
            "output": {"weight": [[0, 0, 0, 0, 0, 2, -2], [0, 0, -3, -3, 6, -2, -2]]},
        },
    ),
    "tiny-rgb-conv": GalleryModel(
        "Tiny color convolution",
        "A red, a green and a blue channel: each has its own kernel slice, and the three results are summed.",
        "input 5x5x3 | conv = conv 2 3x3 relu",
        example=np.dstack(
            [
                [[3, 3, 0, 0, 0], [3, 3, 0, 0, 0], [3, 3, 0, 0, 0], [3, 2, 0, 0, 1], [0, 0, 0, 1, 0]],
                [[0, 0, 1, 1, 3], [0, 0, 1, 1, 1], [0, 0, 1, 1, 1], [0, 1, 2, 2, 2], [2, 2, 3, 2, 3]],
                [[0, 0, 3, 3, 0], [0, 0, 3, 3, 3], [0, 0, 3, 2, 3], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
            ]
        ),
        weights={
            "conv": {
                "weight": np.transpose(  # From [filter, channel, row, column].
                    [
                        [[[1, 0, -1]] * 3, [[0, 0, 0], [0, -1, 0], [0, 0, 0]], [[-1, 0, 1]] * 3],
                        [
                            [[0, 0, 0], [0, -1, 0], [0, 0, 0]],
                            [[-1] * 3, [0] * 3, [1] * 3],
                            [[1] * 3, [0] * 3, [-1] * 3],
                        ],
                    ],
                    (2, 3, 1, 0),
                ),
                "bias": [-2, -1],
            }
        },
    ),
    "mnist-dense": _define_mnist_model(
        "MNIST dense",
        "No convolution: each hidden neuron's weights form an image.",
        "flatten | dense 32 relu",
        Recipe(batch=64, steps=10_000, l2=1e-4),
    ),
    "lenet": _define_mnist_model(
        "LeNet",
        "The shape of LeCun's 1998 digit classifier, with ReLU and max-pooling.",
        "conv 6 5x5 same relu | maxpool 2 | conv 16 5x5 relu | maxpool 2 | flatten"
        " | dense 120 relu | dense 84 relu",
        Recipe(batch=64, steps=5000),
    ),
    "mnist-fast": _define_mnist_model(
        "MNIST in seconds",
        "Press Train, and watch the first kernels turn from noise into edge detectors.",
        "conv 16 5x5 relu init 0.1 | maxpool 2 | conv 32 5x5 relu | maxpool 2 | flatten | dense 128 relu",
        # With small initial kernels and an L2 penalty, nothing of the initial noise is left in them.
        Recipe(learning_rate=4e-3, batch=64, steps=2800, l2=2e-4, schedule="cosine"),
    ),
    "mnist-cnn": _define_mnist_model(
        "MNIST CNN",
        "Two convolutions and 3.3 million weights, from A. Azaria's lecture. Draw it a digit.",
        "conv 32 5x5 same relu | maxpool 2 | conv 64 5x5 same relu | maxpool 2 | flatten"
        " | dense 1024 relu | dropout 0.5",
        Recipe(learning_rate=1e-4, batch=50, steps=10_000, initialiser="normal"),
    ),
    "mnist-resnet": _define_mnist_model(
        "MNIST residual",
        "One residual block: the branch learns only what to add to the skip connection.",
        "conv 16 3x3 same stride 2 relu | conv 16 3x3 same relu | conv 16 3x3 same"
        " | add relu from conv1 conv3 | maxpool 2 | flatten",
        Recipe(batch=64, steps=4000),
    ),
    "char-lstm": _define_character_model(
        "Character LSTM",
        "A recurrent network that writes like Shakespeare, one character at a time.",
        "embedding {size} 32 | lstm 192 | dense {size} softmax",
        Recipe("adamw", 0.008, batch=16, schedule="cosine", final_rate=4e-4, weight_decay=0.05, clip=1.0),
    ),
    "sort-gpt": GalleryModel(
        "Sorting GPT",
        "A small transformer that sorts six digits, after A. Karpathy's minGPT.",
        "input T=11 int | embedding 3 48 | positions 11 | dropout 0.1"
        " | transformer 48 heads 3 causal dropout 0.1 repeat 3 gelutanh | layernorm | dense 3 softmax nobias",
        Recipe(
            "adamw",
            5e-4,
            batch=64,
            initialiser="gaussian",
            init_scale=0.02,
            betas=(0.9, 0.95),
            weight_decay=0.1,
            clip=1.0,
        ),
        "sort",
        has_weight_file=True,
        build_encoding=build_sort_encoding,
        trained_on=(BuiltInSplit("sort"),),
    ),
    "char-gpt": _define_character_model(
        "Character GPT",
        "Four transformer blocks that write like Shakespeare, after A. Karpathy's nanoGPT.",
        "embedding {size} 128 | positions 64 | transformer 128 heads 4 causal nobias repeat 4"
        " | layernorm nobias | unembedding {size} softmax tied to embedding",
        Recipe(
            "adamw",
            1e-3,
            batch=12,
            initialiser="gaussian",
            init_scale=0.05,  # nanoGPT's 0.02 suits a wider network, and ends at a higher loss here.
            betas=(0.9, 0.99),
            weight_decay=0.1,
            clip=1.0,
            schedule="cosine",
            warmup=100,
            final_rate=1e-4,
        ),
    ),
}


def load_gallery_model(name: str) -> Model:
    entry = GALLERY[name]
    if not entry.has_weight_file:
        return entry.build_model(entry.weights)
    weights: dict[str, dict[str, ArrayLike]] = {}
    with np.load(get_resource_path(f"gallery/{name}.npz")) as stored:
        for key, array in stored.items():
            layer, tensor = key.rsplit(".", 1)
            weights.setdefault(layer, {})[tensor] = array
    return entry.build_model(weights)


GUIDED_LESSONS = {
    "forward": ("The forward pass", "Follow one flower through a network, a multiplication at a time."),
    "descent": ("Gradient descent", "The slope under one weight, and a run's path over the loss surface."),
    "backpropagation": ("Backpropagation", "From the loss back to every weight, and one step downhill."),
    "optimizers": ("Optimizers", "SGD, momentum, RMSProp and Adam in a narrow valley, and a schedule."),
    "initialization": (
        "Initialization",
        "Signals that vanish, saturate or explode, and the scale that keeps them.",
    ),
    "overfitting": ("Overfitting and dropout", "Watch a network memorize noise, and then stop it."),
    "batchnorm": ("Batch normalization", "One batch, its mean and variance, and what replaces them later."),
    "convolution": ("Convolution", "The sliding window, then stride, padding and several channels."),
    "pooling": ("Pooling", "Keep the strongest response, and forget exactly where it was."),
    "mnist": ("Training on MNIST", "From random weights to a digit classifier, and into its mistakes."),
    "recurrence": (
        "Recurrent networks",
        "One layer reused at every step, vanishing gradients, and the LSTM.",
    ),
    "embeddings": ("Embeddings", "From a token to a learned vector, and how similar tokens end up close."),
    "attention": (
        "Attention by hand",
        "Queries, keys and values for three words, with every number in view.",
    ),
    "transformer": ("A transformer block", "The residual stream, and what attention and the MLP add to it."),
    "language": ("Language models", "From noise to Shakespeare, and how a token is drawn."),
}
"""Name → title and summary, in the order of a course."""


def get_guided_lesson_path(name: str) -> Path:
    return get_resource_path(f"lessons/{name}.visnet")
