"""The hyperparameters and the state of a training run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from visnet.arrays import Array
from visnet.errors import require
from visnet.model.augmentation import format_augmentations, parse_augmentations
from visnet.model.graph import Graph, OutputLoss
from visnet.model.network import Network, Weights
from visnet.model.provenance import Provenance
from visnet.ops.parameters import Initializer

OptimizerName = Literal["sgd", "momentum", "rmsprop", "adam", "adamw"]
Schedule = Literal["constant", "step", "cosine", "one-cycle"]
Loss = OutputLoss
"""One sample's loss; a batch's is the mean over its samples.

cross-entropy: -ln softmax(z)[class], from the logits z.
binary-cross-entropy: -Σ t ln σ(z) + (1 - t) ln(1 - σ(z)).
squared-error: ½ Σ (a - t)², as textbooks write it. A class index is one-hot encoded.
"""

MAX_BATCH_SIZE = 65_536
ADAMW_WEIGHT_DECAY = 0.01
MAX_SMALL_PARAMETER_COUNT = 5000
"""A network of at most this many parameters trains almost instantly."""


@dataclass(frozen=True)
class Recipe:
    optimizer: OptimizerName = "adam"
    learning_rate: float = 0.001
    batch: int = 32
    steps: int = 2000
    """A run ends at the next multiple of this, counted from `TrainingState.run_start`."""
    seed: int = 0
    loss: Loss | None = None
    """None infers the loss from the network's output and the data's targets."""
    initialiser: Initializer = "auto"
    momentum: float = 0.9
    l1: float = 0.0
    """Adds l1 sign(w) to the gradient of each weight, but not of a bias."""
    l2: float = 0.0
    """Adds l2 w to the same gradients."""
    stop_loss: float | None = None
    """Stop early once the training loss is at most this."""
    stop_accuracy: float | None = None
    """Stop early once the validation accuracy, from 0 to 1, is at least this."""
    patience: int | None = None
    """Stop early once the validation loss has not improved for this many steps."""
    validation_fraction: float | None = None
    """The fraction of training samples held out for validation. None holds some out only if `keeps_best`."""
    epochs: int | None = None
    """If set, a run recomputes `steps` from it, the data and the batch size."""
    weight_decay: float | None = None
    """As in PyTorch: AdamW subtracts η weight_decay w from each weight, and other optimizers add it to `l2`.

    None is ADAMW_WEIGHT_DECAY for AdamW, and otherwise 0.
    """
    betas: tuple[float, float] = (0.9, 0.999)
    """The decay rates of Adam's and AdamW's means of the gradient and of its square."""
    rms_decay: float = 0.99
    """The decay rate of RMSProp's mean of the squared gradient."""
    clip: float | None = None
    """The maximum L2 norm of all gradients together, before any penalty is added."""
    schedule: Schedule = "constant"
    warmup: int = 0
    """The number of steps over which the rate rises to `learning_rate`."""
    final_rate: float | None = None
    """Where the cosine and one-cycle schedules end. None is PyTorch's default for each."""
    decay_every: int | None = None
    """The step schedule multiplies the rate by `decay_factor` at this interval. None is 1/3 of the run."""
    decay_factor: float = 0.1
    init_scale: float = 1.0
    """Multiplies the weights that `initialiser` draws."""
    class_weights: Literal["balanced"] | tuple[float, ...] | None = None
    """Each class's weight in a batch's mean loss. "balanced" is inversely proportional to its frequency."""
    augment: tuple[str, ...] = ()
    """Items such as "flip" and "rotate=10". See `augmentation.AUGMENTATIONS`."""

    def __post_init__(self) -> None:
        require(0 < self.learning_rate < math.inf, "The learning rate must be a number above 0.")
        require(1 <= self.batch <= MAX_BATCH_SIZE, f"The batch size must be from 1 to {MAX_BATCH_SIZE:,}.")
        require(self.steps >= 0, "The number of steps cannot be negative.")
        require(0 <= self.seed < 2**32, f"The seed must be from 0 to {2**32 - 1}.")
        require(0 <= self.momentum < 1, "Momentum must be at least 0 and below 1.")
        require(0 <= self.l1 < math.inf and 0 <= self.l2 < math.inf, "L1 and L2 must be 0 or more.")
        require(0 <= (self.stop_loss or 0) < math.inf, "The loss to stop at must be 0 or more.")
        require(0 <= (self.stop_accuracy or 0) <= 1, "The accuracy to stop at must be from 0 to 1.")
        require(self.patience is None or self.patience >= 1, "The patience must be at least 1 step.")
        require(
            0 <= (self.validation_fraction or 0) < 1,
            f"The validation fraction must be at least 0 and below 1, not {self.validation_fraction}.",
        )
        require(self.epochs is None or self.epochs >= 1, "The number of epochs must be at least 1.")
        require(0 <= (self.weight_decay or 0) < math.inf, "The weight decay must be 0 or more.")
        require(
            len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas),
            "The betas must be two numbers, each at least 0 and below 1, such as 0.9,0.999.",
        )
        require(0 <= self.rms_decay < 1, "RMSProp's decay must be at least 0 and below 1.")
        require(self.clip is None or 0 < self.clip < math.inf, "The norm to clip at must be above 0.")
        require(self.warmup >= 0, "The number of warm-up steps cannot be negative.")
        require(0 <= (self.final_rate or 0) < math.inf, "The final learning rate must be 0 or more.")
        require(
            self.decay_every is None or self.decay_every >= 1, "The decay interval must be at least 1 step."
        )
        require(0 < self.decay_factor <= 1, "The decay factor must be above 0 and at most 1.")
        require(0 <= self.init_scale < math.inf, "The initializer's scale must be 0 or more.")
        # Python callers may pass lists, or the command line's text for `augment`.
        object.__setattr__(self, "betas", tuple(self.betas))
        object.__setattr__(self, "augment", format_augmentations(parse_augmentations(self.augment)))
        if self.class_weights is not None and not isinstance(self.class_weights, str):
            object.__setattr__(self, "class_weights", tuple(map(float, self.class_weights)))
            require(all(0 < each < math.inf for each in self.class_weights), "Class weights must be above 0.")

    @property
    def total_l2(self) -> float:
        """The factor of w that is added to its gradient."""
        return self.l2 + (0 if self.optimizer == "adamw" else self.weight_decay or 0)

    @property
    def decoupled_decay(self) -> float:
        """The factor of η w that is subtracted from w, apart from its gradient."""
        if self.optimizer != "adamw":
            return 0.0
        return ADAMW_WEIGHT_DECAY if self.weight_decay is None else self.weight_decay

    @property
    def has_schedule(self) -> bool:
        return self.schedule != "constant" or self.warmup > 0

    @property
    def keeps_best(self) -> bool:
        """Whether a validation score can stop the run, which then ends on its best weights."""
        return self.patience is not None or self.stop_accuracy is not None


def choose_default_recipe(graph: Graph) -> Recipe:
    """For a network without a recipe. Smaller networks get a higher learning rate and more steps."""
    if graph.count_parameters() > MAX_SMALL_PARAMETER_COUNT:
        return Recipe()
    if math.prod(graph.input_shape) <= 2:
        return Recipe(learning_rate=0.02, batch=64, steps=5000)
    return Recipe(learning_rate=0.003, steps=3000)


@dataclass(frozen=True, eq=False)
class BestWeights:
    """The weights with the best validation score so far."""

    step: int
    loss: float
    """On the validation samples. A resumed run that measures another value has other data."""
    weights: Weights
    last_weights: Weights | None = None
    """Set when a run ends by restoring `weights`: those of its last step, from which it resumes exactly."""

    def is_restored_in(self, network: Network) -> bool:
        """Whether a run ended on these weights, and `network` still has them unedited."""
        return self.last_weights is not None and all(
            array is self.weights.get(layer, {}).get(name) for layer, name, array in network.iter_tensors()
        )


@dataclass(frozen=True, eq=False)
class TrainingState:
    """With the weights, the recipe and the data, all that a run needs to resume exactly."""

    step: int = 0
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The optimizer's moments and counters, under names that the engine chooses."""
    provenance: Provenance = field(default_factory=Provenance)
    """It belongs to the weights, so whatever replaces them replaces it."""
    best: BestWeights | None = None
    run_start: int = 0
    """The step from which the recipe's `steps` and schedule are counted."""

    def get_weights_step(self, network: Network) -> int:
        """The step that produced the weights of `network`: before `step` if the best were restored."""
        return self.best.step if self.best and self.best.is_restored_in(network) else self.step
