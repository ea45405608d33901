"""Locating the step and the layer at which a run first produced a non-finite value."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from visnet.arrays import Array
from visnet.errors import VisnetError
from visnet.model.engine import Trainer
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.progress import Progress
from visnet.training.evaluation import compute_stride, predict_in_chunks
from visnet.training.layer_statistics import PROBE_SAMPLES

RATE_DIVISOR, MAX_SUGGESTED_RATE = 10, 0.01
"""The suggested learning rate is the current one / RATE_DIVISOR, and at most MAX_SUGGESTED_RATE."""


class DivergenceError(VisnetError):
    def __init__(self, model: Model, layer: str, quantity: str) -> None:
        self.model = model
        """The model with the last finite weights."""
        self.layer, self.step = layer, model.state.step + 1
        self.suggested_rate = float(
            f"{min(model.recipe.learning_rate / RATE_DIVISOR, MAX_SUGGESTED_RATE):.3g}"
        )
        alternative = (
            "normalized inputs" if model.recipe.optimizer.startswith("adam") else "the Adam optimizer"
        )
        super().__init__(
            f"At step {self.step:,} the {quantity} of layer {layer} stopped being finite, so training "
            f"paused on the last finite weights. Try new weights with a learning rate of "
            f"{self.suggested_rate:g} or less, or {alternative}."
        )


def find_non_finite_layer(network: Network) -> str | None:
    """The first layer with a weight that is not finite."""
    return next((layer for layer, _, array in network.iter_tensors() if not np.isfinite(array).all()), None)


def locate_divergence(
    start: Model,
    last_finite: Model,
    diverged_step: int,
    create_trainer: Callable[[Model], Trainer],
    inputs: Array,
    progress: Progress,
) -> DivergenceError:
    """Replay from `last_finite` and bisect. Runs are deterministic, so normal steps need no checks.

    `last_finite` has finite weights, but its activations may overflow. Then the step before it is replayed
    from `start`.
    """

    def replay(steps: int) -> tuple[Model, bool]:
        """The model after `steps`, and whether it is finite and has a finite loss on its next batch."""
        progress("Finding the last finite weights", None)
        trainer = create_trainer(last_finite)
        losses = trainer.run(steps).loss
        state = replace(last_finite.state, step=trainer.step, arrays=trainer.snapshot_state().arrays)
        model = replace(last_finite, network=trainer.snapshot_network(), state=state)
        finite = np.isfinite(losses).all() and np.isfinite(trainer.run(1).loss).all()
        return model, bool(finite) and not find_non_finite_layer(model.network)

    if last_finite.state.step > start.state.step and not replay(0)[1]:
        last_finite, diverged_step = start, last_finite.state.step
        last_finite = replay(diverged_step - 1 - start.state.step)[0]
    while (gap := diverged_step - last_finite.state.step) > 1:
        model, is_finite = replay(gap // 2)
        last_finite, diverged_step = (model, diverged_step) if is_finite else (last_finite, model.state.step)
    probe = inputs[:: compute_stride(len(inputs), PROBE_SAMPLES)]
    # After an activation overflows, the next update spreads it to every layer, so check before the update.
    for network in (last_finite.network, replay(1)[0].network):
        if layer := find_non_finite_layer(network):
            return DivergenceError(last_finite, layer, "weights")
        if layer := _find_overflowing_layer(network, probe, progress):
            return DivergenceError(last_finite, layer, "values")
    return DivergenceError(last_finite, last_finite.network.graph.output.name, "loss")


def _find_overflowing_layer(network: Network, probe: Array, progress: Progress) -> str | None:
    for layer in (each for each in network.graph if not each.op.is_input):
        chunks = predict_in_chunks(network, probe, layer.name, progress, pre_activation=True)
        if not all(np.isfinite(values).all() for values in chunks):
            return layer.name
    return None
