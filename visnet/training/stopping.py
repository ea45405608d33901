"""Stop conditions, the validation split's size, and the choice of the best weights."""

from visnet.data.dataset import Dataset
from visnet.errors import require
from visnet.model.recipe import Recipe
from visnet.training.evaluation import Evaluation

MIN_CHECK_INTERVAL = 25
TRAINED_PER_SCORED_SAMPLE = 10
DEFAULT_VALIDATION_FRACTION, MAX_DEFAULT_VALIDATION_SAMPLES = 0.2, 1000


def count_validation_samples(recipe: Recipe, sample_count: int) -> int:
    """How many of `sample_count` training samples a run validates on. At least one is left to train on."""
    fraction = recipe.validation_fraction
    if fraction is None and recipe.keeps_best:
        fraction = min(DEFAULT_VALIDATION_FRACTION, MAX_DEFAULT_VALIDATION_SAMPLES / sample_count)
    return min(max(1, round(fraction * sample_count)), sample_count - 1) if fraction else 0


def compute_check_interval(recipe: Recipe, dataset: Dataset, scored_count: int) -> int | None:
    """How many steps lie between checks of the stop conditions, if there are any.

    Each check scores `scored_count` samples. Timing has no effect, so a seed always stops at the same step.
    """
    if recipe.stop_loss is None and not recipe.keeps_best:
        return None
    require(
        not recipe.keeps_best or count_validation_samples(recipe, len(dataset.train)) > 0,
        "Stopping by patience or accuracy needs a validation fraction above 0 and two training samples.",
    )
    require(
        recipe.stop_accuracy is None or dataset.classifies,
        f"{dataset.title} has no classes, so there is no accuracy to stop at. Stop at a loss instead.",
    )
    minimum = MIN_CHECK_INTERVAL
    return minimum * max(1, TRAINED_PER_SCORED_SAMPLE * scored_count // (recipe.batch * minimum))


def is_better(recipe: Recipe, candidate: Evaluation, best: Evaluation) -> bool:
    """Compares validation scores: by accuracy without `patience`, else by loss once `stop_accuracy` ties."""

    def compute_rank(validation: Evaluation) -> tuple[float, float]:
        score = validation.accuracy if recipe.patience is None else _reaches_accuracy(recipe, validation)
        return -(score or 0), validation.loss

    return compute_rank(candidate) < compute_rank(best)


def find_stop_reason(
    recipe: Recipe, recent_loss: float, validation: Evaluation | None, best: Evaluation | None
) -> str | None:
    """`recent_loss` is the mean training loss since the last check. `best` is the best validation so far."""
    if recipe.stop_loss is not None and recent_loss <= recipe.stop_loss:
        return f"the training loss is down to {recipe.stop_loss:g}"
    if validation and recipe.stop_accuracy is not None and _reaches_accuracy(recipe, validation):
        return f"the validation accuracy is up to {100 * recipe.stop_accuracy:g}%"
    if validation and best and recipe.patience and validation.step - best.step >= recipe.patience:
        return f"the validation loss has not improved since step {best.step:,}"
    return None


def _reaches_accuracy(recipe: Recipe, validation: Evaluation) -> bool:
    return recipe.stop_accuracy is not None and (validation.accuracy or 0) >= recipe.stop_accuracy
