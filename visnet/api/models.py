"""Building, loading and saving models."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from visnet.api.settings import apply_settings
from visnet.errors import require
from visnet.formats.live import import_live_model
from visnet.formats.open import open_model
from visnet.formats.save import save_model
from visnet.model.architecture_text import parse_architecture
from visnet.model.initializers import initialize_network
from visnet.model.model import AnyInputs, Model
from visnet.model.provenance import UNTRAINED
from visnet.model.recipe import TrainingState, choose_default_recipe
from visnet.workspace.preparation import apply_normalization

AnyModel = object
"""A Model, a file, a gallery name, architecture text, or a live PyTorch, Keras or scikit-learn model."""
AnyPath = str | os.PathLike[str]


def load(
    source: AnyModel,
    example_input: AnyInputs | None = None,
    *,
    arch: str | None = None,
    normalize: str | None = None,
) -> Model:
    """Open any model.

    `example_input` is the sample that is shown first. A PyTorch module needs one, to know its input's size.
    Several inputs are a tuple or a dict. The example is not saved with the model, unless `save` is told to.
    `arch` is the architecture of a weights-only file. `normalize` is what --normalize takes, such as
    "imagenet" or "0.1307,0.3081". The model then applies it to every input, so images go in as 0 to 255.
    """
    if isinstance(source, str | os.PathLike):
        source = open_model(source, arch=arch)
    if not isinstance(source, Model):
        source = import_live_model(source, example_input)
    elif example_input is not None:
        source = source.with_example(example_input)
    return apply_normalization(source, normalize)


def build(
    architecture: str,
    weights: Mapping[str, ArrayLike] | None = None,
    *,
    features: Sequence[str] = (),
    classes: Sequence[str] = (),
    title: str = "Untitled",
    **settings: Any,
) -> Model:
    """Build a network. Tensors that `weights` does not name, as in "hidden.bias", are randomly initialized.

    `settings` are the fields of its training Recipe, such as seed, loss and learning_rate.
    """
    graph = parse_architecture(architecture)
    recipe = apply_settings(choose_default_recipe(graph), settings)
    network = initialize_network(
        graph, initializer=recipe.initialiser, scale=recipe.init_scale, seed=recipe.seed
    )
    state = TrainingState(provenance=UNTRAINED)
    model = Model(network, title, scaling_known=False, recipe=recipe, state=state, initial_network=network)
    model = model.with_names(features, classes)
    return model.with_weights(weights) if weights else model


def save(model: AnyModel, path: AnyPath, *, include_example: bool = False) -> None:
    """Write a .visnet, .onnx, .safetensors, .npz or .txt file. A failure leaves an existing file intact.

    With `include_example`, a .visnet file also holds the `example_input` that was given to `load`.
    """
    loaded = load(model)
    save_model(replace(loaded, is_example_private=False) if include_example else loaded, Path(path))


def to_state_dict(model: AnyModel, source: object, example_input: AnyInputs | None = None) -> dict[str, Any]:
    """The weights of `model` under the names and axes of the `source` that it was opened from.

    A PyTorch module, with the `example_input` that `load` needs, gives tensors for its `load_state_dict`.
    A Hugging Face or timm directory gives NumPy arrays.
    """
    from visnet.formats import state_dict

    if isinstance(source, str | os.PathLike):
        directory = state_dict.resolve_source_directory(os.fspath(source))
        return state_dict.build_directory_state_dict(load(model), directory)
    require(hasattr(source, "state_dict"), "The source must be a PyTorch module or a model directory.")
    return state_dict.build_module_state_dict(load(model), source, example_input)
