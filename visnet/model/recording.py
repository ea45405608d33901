"""The intermediate values and gradients of one sample's pass through a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from visnet.arrays import Floats
from visnet.model.network import Network, Weights
from visnet.model.recipe import Loss
from visnet.ops import OpInputs

Values = Mapping[str, Floats]
"""Layer name → an array of that layer's shape. Layers that could not run are absent."""

Intermediates = Mapping[str, Mapping[str, Floats]]
"""Layer name → intermediate name → array. Layers without intermediates are absent."""

Target = int | Floats
"""A class index, or the target output. That of several outputs is packed."""


class OutputScore(NamedTuple):
    """One output's term of the loss."""

    target: Target
    loss_function: Loss
    loss: float


@dataclass(frozen=True, eq=False)
class Gradients:
    before: Values
    """∂L/∂z"""
    after: Values
    """∂L/∂a. Absent for an output whose loss is computed directly from its logits."""
    weights: Weights
    """∂L/∂w. By default, a layer's are computed when they are first read: see `record`."""
    intermediates: Intermediates = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Recording:
    network: Network
    before: Values
    """z: each layer's pre-activations. For the input, the raw sample."""
    after: Values
    """a: each layer's activations. For the input, the normalized sample."""
    dropout: Values = field(default_factory=dict)
    """Each dropout layer's scaled mask, if dropout was enabled."""
    target: Target | None = None
    loss_function: Loss | None = None
    loss: float | None = None
    gradients: Gradients | None = None
    intermediates: Intermediates = field(default_factory=dict)

    output_scores: Mapping[str, OutputScore] = field(default_factory=dict)
    """By output. With several, `loss` is their sum, and `loss_function` is None unless one was requested."""

    @property
    def sample(self) -> Floats:
        """The raw sample, as `record` takes it."""
        packing = self.network.graph.input_packing
        return packing.pack(self.before[name] for name in packing.shapes)

    def select_output(self, name: str) -> Self:
        """With the network, target and loss of output `name` only. The gradients are of the total loss."""
        network = self.network.select_output(name)
        if network is self.network:
            return self
        score = self.output_scores.get(name)
        return replace(self, network=network, **score._asdict() if score else {})

    @property
    def has_all_weight_gradients(self) -> bool:
        """False without a target, or if `record` was asked for those of some layers only."""
        layers = self.network.graph.runnable_layers
        return self.gradients is not None and len(self.gradients.weights) == len(layers)

    def get_op_inputs(self, name: str) -> OpInputs:
        """The recorded inputs, weights, dropout mask and intermediates of layer `name`."""
        inputs = [self.after[source] for source in self.network.graph[name].inputs]
        return OpInputs(
            inputs, self.network.weights[name], self.dropout.get(name), self.intermediates.get(name, {})
        )
