"""Imports in-memory models. A framework is imported only when one of its models is passed."""

from typing import Any

from visnet.errors import VisnetError
from visnet.model.model import Model


def import_live_model(live: Any, example_input: Any = None) -> Model:
    """A copy of a PyTorch module, a Keras model, or a scikit-learn MLP or a pipeline that ends in one.

    `example_input` is a sample or a batch in the framework's axis order. It becomes the sample that is
    shown first, and for a PyTorch module it sets the size of the input. The copy is compared with the
    live model on it and on seeded probes, and rejected if they differ.
    """
    packages = {cls.__module__.partition(".")[0] for cls in type(live).__mro__}
    # Keras comes first: with the torch backend, its models are torch modules too.
    if packages & {"keras", "tf_keras"}:
        from visnet.formats.keras.live import import_keras_model

        model = import_keras_model(live, example_input)
    elif "torch" in packages and hasattr(live, "named_parameters"):
        from visnet.formats.torch.live import import_torch_module

        return import_torch_module(live, example_input)
    elif "sklearn" in packages:
        from visnet.formats.sklearn import import_sklearn_model

        model = import_sklearn_model(live, example_input)
    else:
        raise VisnetError(
            f"visnet cannot show a {type(live).__name__}. Give it a PyTorch module, a Keras model, "
            "a scikit-learn MLP, a file or architecture text."
        )
    return model if example_input is None else model.with_example(example_input)
