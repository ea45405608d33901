"""What is timed: networks, their training settings and their data."""

import os
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from visnet.data.open import open_data
from visnet.model.architecture_text import parse_architecture
from visnet.model.initializers import initialize_network
from visnet.model.network import NO_NORMALIZATION, PIXEL_NORMALIZATION
from visnet.model.recipe import Recipe


@cache
def load_samples(name):
    return open_data(os.environ.get("MNIST", name) if name == "mnist" else name).train


@dataclass(frozen=True)
class Workload:
    architecture: str
    recipe: Recipe = Recipe(batch=64)  # noqa: RUF009
    data_name: str | None = "mnist"
    """None selects random bytes."""

    def build_network(self):
        normalization = NO_NORMALIZATION if self.data_name == "iris" else PIXEL_NORMALIZATION
        return initialize_network(
            parse_architecture(self.architecture), normalization, initializer=self.recipe.initialiser
        )

    def load_data(self):
        if self.data_name:
            return load_samples(self.data_name).inputs, load_samples(self.data_name).targets
        rng, count = np.random.default_rng(0), 20 * self.recipe.batch
        shape = parse_architecture(self.architecture).input_shape
        return rng.integers(0, 256, (count, *shape), np.uint8), rng.integers(0, 10, count, np.int32)


class TokenWorkload(Workload):
    """Random tokens, with the next one as each position's target."""

    def build_network(self):
        graph = parse_architecture(self.architecture)
        return initialize_network(graph, initializer=self.recipe.initialiser, scale=self.recipe.init_scale)

    def load_data(self):
        graph = parse_architecture(self.architecture)
        shape = 20 * self.recipe.batch, graph.input_shape[0] + 1
        ids = np.random.default_rng(0).integers(0, graph.output_shape[-1], shape, np.int32)
        return ids[:, :-1], ids[:, 1:]


def format_mnist_network(*layers):
    return " | ".join(["input 28x28x1", *layers, "dense 10 softmax"])


def format_conv_batchnorm(convolution, activation="relu"):
    return f"conv {convolution} nobias | batchnorm {activation}"


def format_residual_block(source, name, filters):
    first = format_conv_batchnorm(f"{filters} 3x3 same")
    inner = f"{first} | conv {filters} 3x3 same nobias | {name}_sum = batchnorm"
    return f"{inner} | {name} = add relu from {source} {name}_sum"


def format_separable_block(channels, filters, stride):
    depthwise = format_conv_batchnorm(f"{channels} 3x3 same stride {stride} groups {channels}")
    return f"{depthwise} | {format_conv_batchnorm(f'{filters} 1x1')}"


WORKLOADS = {
    "mnist-cnn": Workload(
        format_mnist_network(
            "conv 32 5x5 same relu | maxpool 2 | conv 64 5x5 same relu | maxpool 2",
            "flatten | dense 1024 relu | dropout 0.5",
        ),
        Recipe(learning_rate=1e-4, batch=50, initialiser="normal"),
    ),
    "lenet": Workload(
        format_mnist_network(
            "conv 6 5x5 same relu | maxpool 2 | conv 16 5x5 relu | maxpool 2",
            "flatten | dense 120 relu | dense 84 relu",
        )
    ),
    "3x3-stack": Workload(
        format_mnist_network(
            *(f"conv {n} 3x3 same relu | conv {n} 3x3 same relu | maxpool 2" for n in (32, 64)),
            "flatten | dense 128 relu",
        )
    ),
    "strided": Workload(
        format_mnist_network(*(f"conv {n} 3x3 same stride 2 relu" for n in (32, 64, 128)), "flatten")
    ),
    "residual": Workload(
        format_mnist_network(
            "conv 16 3x3 same nobias | a = batchnorm relu",
            format_residual_block("a", "b", 16),
            "conv 32 3x3 same stride 2 nobias | c = batchnorm relu",
            format_residual_block("c", "d", 32),
            "globalavgpool",
        )
    ),
    "depthwise": Workload(
        format_mnist_network(
            format_conv_batchnorm("32 3x3 same"),
            *(format_separable_block(*block) for block in [(32, 64, 2), (64, 64, 1), (64, 128, 2)]),
            "globalavgpool",
        )
    ),
    "784-128-10": Workload(format_mnist_network("flatten | dense 128 relu")),
    "lstm": Workload("input 64x128 | lstm 128 twobias last | dense 10 softmax", Recipe(batch=32), None),
    "gru": Workload("input 64x128 | gru 128 twobias last | dense 10 softmax", Recipe(batch=32), None),
    "iris": Workload("input 4 | dense 2 tanh | dense 3 softmax", Recipe("adam", 0.01, 5), "iris"),
}


GPT_RECIPE = Recipe("adamw", 1e-3, initialiser="gaussian", init_scale=0.02, weight_decay=0.1, clip=1.0)
WORKLOADS["char-gpt"] = TokenWorkload(
    "input 64 int | embedding 65 128 | positions 64 | transformer 128 heads 4 causal nobias repeat 4"
    " | layernorm nobias | unembedding 65 tied to embedding",
    replace(GPT_RECIPE, batch=12),
)
WORKLOADS["sort-gpt"] = TokenWorkload(
    "input 11 int | embedding 3 48 | positions 11 | dropout 0.1"
    " | transformer 48 heads 3 causal dropout 0.1 repeat 3 gelutanh | layernorm | dense 3 nobias",
    replace(GPT_RECIPE, batch=64),
)
GPT2 = TokenWorkload(
    "input T=16 int | embedding 50257 768 | positions 1024"
    " | transformer 768 heads 12 causal repeat 12 gelutanh | layernorm | unembedding 50257 tied to embedding",
    GPT_RECIPE,
)


def generate_workload(seed):
    """Odd channel counts, kernels from 1x1 to 7x7, strides, blocks of each kind and batches of 1 to 256."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    side, channels = pick(16, 24, 28, 32, 48), pick(1, 3)
    layers = [f"input {side}x{side}x{channels}"]
    for index in range(pick(2, 3, 4)):
        filters = int(rng.integers(3, 40 * (index + 1)))
        kernel = pick(1, 2, 3, 3, 4, 5, 7)
        stride = pick(1, 1, 2)
        convolution = f"{filters} {kernel}x{kernel} same stride {stride}"
        activation = pick("relu", "relu", "tanh", "silu")
        kind = pick("plain", "plain", "normalized", *["residual", "separable"] * (index > 0))
        if kind == "residual":
            filters, stride = channels, 1
            layers += [
                f"start{index} = activation",
                format_residual_block(f"start{index}", f"end{index}", filters),
            ]
        elif kind == "separable":
            layers.append(format_separable_block(channels, filters, stride))
        else:
            layers.append(
                f"conv {convolution} {activation}"
                if kind == "plain"
                else format_conv_batchnorm(convolution, activation)
            )
        side, channels = -(-side // stride), filters
        if side >= 8 and pick(True, False):
            side //= 2
            layers.append(pick("maxpool 2", "maxpool 2", "avgpool 2"))
    layers.append(pick("globalavgpool", "flatten", f"flatten | dense {rng.integers(20, 300)} relu"))
    recipe = Recipe(batch=pick(1, 4, 16, 32, 50, 64, 128, 256))
    return Workload(" | ".join([*layers, "dense 10 softmax"]), recipe, None)
