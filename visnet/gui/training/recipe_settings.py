"""The recipe's fields as the window offers them: titles, tooltips, suggestions and text forms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from visnet.errors import VisnetError
from visnet.explanation.loss import LOSS_TITLES
from visnet.explanation.update import OPTIMIZER_TITLES
from visnet.model.recipe import ADAMW_WEIGHT_DECAY, Recipe


@dataclass(frozen=True)
class RecipeSetting:
    name: str
    """The name of the Recipe field."""
    title: str
    tooltip: str
    value_type: type = float
    choices: dict[str, Any] = field(default_factory=dict)
    """Maps each label to its value. For a numeric setting, the keys are suggestions."""
    optional: bool = False
    unit: float = 1
    """The factor from the typed number to the stored value."""
    placeholder: str = "never"
    """What an empty field means, if the setting is optional."""
    applies_to: Callable[[Recipe], bool] = lambda recipe: True
    """Whether the setting has an effect. Its field is hidden otherwise."""

    def format_value(self, value: Any) -> str:
        if self.value_type is str:
            return next(text for text, choice in self.choices.items() if choice == value)
        if self.value_type is tuple:
            return ", ".join(f"{each:g}" for each in value) if isinstance(value, tuple) else value or ""
        return "" if value is None else str(value) if self.value_type is int else f"{value / self.unit:g}"

    def parse_value(self, text: str) -> Any:
        if self.value_type is str:
            return self.choices[text]
        if self.optional and not text.strip():
            return None
        if self.value_type is tuple and text.strip().lower() in self.choices:
            return text.strip().lower()
        try:
            if self.value_type is tuple:
                return tuple(map(float, text.replace(",", " ").split()))
            # A comma is a thousands separator in an integer, and a decimal separator in a float.
            if self.value_type is int:
                return int("".join(text.replace(",", " ").split()))
            return float(text.replace(",", ".").removesuffix("%")) * self.unit
        except ValueError:
            expected = {int: "an integer", float: "a number", tuple: "a list of numbers"}[self.value_type]
            raise VisnetError(f"{self.title} must be {expected}, not “{text}”.") from None


def _parse_suggestions(numbers: str) -> dict[str, None]:
    return dict.fromkeys(numbers.split())


_OPTIMIZERS = {title: name for name, title in OPTIMIZER_TITLES.items()}
_LOSSES = {"Automatic": None} | {title.capitalize(): loss for loss, title in LOSS_TITLES.items()}
_SCHEDULES = {name.capitalize(): name for name in ("constant", "step", "cosine", "one-cycle")}
_INITIALIZERS = {
    "Automatic": "auto",
    "Glorot": "glorot",
    "He": "he",
    "Normal, σ = 0.1": "normal",
    "Gaussian, σ = scale": "gaussian",
    "Zero": "zero",
}
_RATES = _parse_suggestions("0.0001 0.001 0.003 0.01 0.03 0.1 0.3 1 3")
_PENALTIES = _parse_suggestions("0 0.0001 0.001 0.01 0.1")

BASIC_SETTINGS = (
    RecipeSetting("optimizer", "Optimizer", "How gradients become changes of the weights", str, _OPTIMIZERS),
    RecipeSetting("learning_rate", "Learning rate", "How far each step moves the weights", float, _RATES),
    RecipeSetting(
        "batch",
        "Batch size",
        "The number of samples per step",
        int,
        _parse_suggestions("1 5 16 32 64 128 256"),
    ),
    RecipeSetting(
        "steps",
        "Steps",
        "A run ends at the next multiple of this",
        int,
        _parse_suggestions("100 1000 5000 10000 100000"),
    ),
)
OPTIMIZER_SETTINGS = (
    RecipeSetting(
        "momentum",
        "Momentum",
        "How much of its velocity the optimizer keeps in each step",
        applies_to=lambda recipe: recipe.optimizer == "momentum",
    ),
    RecipeSetting(
        "rms_decay",
        "Decay α",
        "How much of its mean of the squared gradient RMSProp keeps in each step",
        applies_to=lambda recipe: recipe.optimizer == "rmsprop",
    ),
    RecipeSetting(
        "betas",
        "Betas β₁, β₂",
        "How much of its means of the gradient and of its square Adam keeps in each step",
        tuple,
        applies_to=lambda recipe: recipe.optimizer in ("adam", "adamw"),
    ),
    RecipeSetting(
        "weight_decay",
        "Weight decay",
        "AdamW shrinks each weight by this times the learning rate. Others add it to the L2 penalty",
        optional=True,
        placeholder=f"{ADAMW_WEIGHT_DECAY:g}",
        applies_to=lambda recipe: recipe.optimizer == "adamw" or bool(recipe.weight_decay),
    ),
    RecipeSetting(
        "clip",
        "Clip gradient norm at",
        "Scales all gradients down when their norm exceeds this",
        optional=True,
    ),
)
LOSS_SETTINGS = (
    RecipeSetting("l1", "L1 penalty", "Drives weights that matter little to zero", float, _PENALTIES),
    RecipeSetting(
        "l2", "L2 penalty", "Keeps all weights small: weight decay through the gradient", float, _PENALTIES
    ),
    RecipeSetting("loss", "Loss", "The function that training minimizes", str, _LOSSES),
    RecipeSetting(
        "class_weights",
        "Class weights",
        "How much each class counts in the loss, such as 1, 5. Balanced makes up for rare classes",
        tuple,
        _parse_suggestions("balanced"),
        optional=True,
        placeholder="equal",
    ),
)
SCHEDULE_SETTINGS = (
    RecipeSetting(
        "epochs",
        "Epochs",
        "The number of passes over the training samples. It sets Steps",
        int,
        optional=True,
        placeholder="as Steps gives",
    ),
    RecipeSetting("schedule", "Schedule", "How the learning rate changes during a run", str, _SCHEDULES),
    RecipeSetting("warmup", "Warm-up, steps", "The learning rate rises over this many steps first", int),
    RecipeSetting(
        "final_rate",
        "Final rate",
        "The learning rate at the end of the run",
        optional=True,
        placeholder="about 0",
        applies_to=lambda recipe: recipe.schedule in ("cosine", "one-cycle"),
    ),
    RecipeSetting(
        "decay_every",
        "Decay every, steps",
        "The interval at which the learning rate drops",
        int,
        optional=True,
        placeholder="a third of the run",
        applies_to=lambda recipe: recipe.schedule == "step",
    ),
    RecipeSetting(
        "decay_factor",
        "Decay factor",
        "Multiplies the learning rate at each drop",
        applies_to=lambda recipe: recipe.schedule == "step",
    ),
)
WEIGHT_SETTINGS = (
    RecipeSetting("initialiser", "Initializer", "How Reset initializes the weights", str, _INITIALIZERS),
    RecipeSetting(
        "init_scale",
        "Initial scale",
        "Multiplies the weights that Reset draws",
        float,
        _parse_suggestions("0.01 0.1 0.3 1 3 10"),
        applies_to=lambda recipe: recipe.initialiser != "zero",
    ),
    RecipeSetting(
        "seed", "Seed", "Determines the initial weights, the order of samples, dropout and augmentation", int
    ),
)
STOPPING_SETTINGS = (
    RecipeSetting(
        "stop_loss", "Stop at training loss", "Stop when the training loss falls to this value", optional=True
    ),
    RecipeSetting(
        "stop_accuracy",
        "Stop at validation accuracy, %",
        "Stop when the validation accuracy reaches this value",
        optional=True,
        unit=0.01,
    ),
    RecipeSetting(
        "patience",
        "Patience, steps",
        "Stop when the validation loss has not improved for this many steps, and keep the best weights",
        int,
        optional=True,
    ),
    RecipeSetting(
        "validation_fraction",
        "Validation split, %",
        "The training samples to validate on instead. Automatic: 20%, up to 1,000, if they can stop the run",
        optional=True,
        unit=0.01,
        placeholder="automatic",
    ),
)


def describe_active_settings(recipe: Recipe) -> list[str]:
    """Describe the settings that affect a run although their fields are hidden in the popup."""
    notes = {
        f"L1 penalty {recipe.l1:g}": recipe.l1,
        f"L2 penalty {recipe.total_l2:g}": recipe.total_l2,
        f"weight decay {recipe.decoupled_decay:g}": recipe.decoupled_decay,
        "gradient clipping": recipe.clip,
        "class weights": recipe.class_weights,
        f"{recipe.schedule} schedule": recipe.schedule != "constant",
        "warm-up": recipe.warmup,
        "zero initializer": recipe.initialiser == "zero",
        f"initial scale {recipe.init_scale:g}": recipe.init_scale != 1,
        "augmentation": recipe.augment,
        "stops early": recipe.stop_loss is not None or recipe.keeps_best,
    }
    return [note for note, applies in notes.items() if applies]
