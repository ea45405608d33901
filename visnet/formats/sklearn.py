"""Imports a fitted scikit-learn MLP, alone or after scalers in a pipeline."""

import warnings
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.formats.builder.verification import (
    LayerValues,
    Probe,
    ReferenceModel,
    convert_examples,
    create_probes,
    verify_import,
)
from visnet.formats.pickled.values import SavedObject
from visnet.model.architecture_text import link_layers
from visnet.model.graph import Layer
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, Network, Normalization
from visnet.ops import Activation, Dense, Input

_MAX_FLOAT32_MEAN_TO_STD = 2**10
"""At this ratio, rounding a raw value to float32 moves it by up to 0.00006 standard deviations."""
_ACTIVATIONS = {
    "identity": "linear",
    "logistic": "sigmoid",
    "tanh": "tanh",
    "relu": "relu",
    "softmax": "softmax",
}


def build_sklearn_model(estimator: Any) -> Model:
    """A classifier's outputs are its probabilities: for two classes, only that of the second.

    `estimator` is live or a SavedObject, so only its fitted attributes are read.
    """
    *scalers, mlp = steps = _list_steps(estimator)
    require(
        hasattr(mlp, "coefs_"),
        f"visnet shows a fitted MLPClassifier or MLPRegressor, which this {_get_class_name(mlp)} is not.",
    )
    names = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    require(set(names) <= set(_ACTIVATIONS), f"visnet has no {names[-1]} activation.")
    layers = [
        Layer("", Dense(weight.shape[1]), activation=Activation(_ACTIVATIONS[name]))
        for weight, name in zip(mlp.coefs_, names, strict=True)
    ]
    graph = link_layers([Layer("", Input(mlp.coefs_[0].shape[:1])), *layers])
    weights = {
        layer.name: {"weight": np.array(weight), "bias": np.array(bias)}
        for layer, weight, bias in zip(graph.layers[1:], mlp.coefs_, mlp.intercepts_, strict=True)
    }
    return Model(
        Network(graph, weights, _compose_scalers(scalers, *graph.input_shape)),
        _get_class_name(mlp),
        feature_names=tuple(map(str, getattr(steps[0], "feature_names_in_", ()))),
        class_names=tuple(map(str, getattr(mlp, "classes_", ()))),
        scaling_known=bool(scalers),
    )


def _list_steps(estimator: Any) -> list[Any]:
    """The steps of a pipeline, with nested pipelines flattened."""
    if not hasattr(estimator, "steps"):
        return [] if estimator in (None, "passthrough") else [estimator]
    return [each for _, step in estimator.steps for each in _list_steps(step)]


def _get_class_name(step: Any) -> str:
    """A saved object cannot be verified, so a class from outside scikit-learn is refused."""
    if not isinstance(step, SavedObject):
        return type(step).__name__
    require(
        step.class_path.startswith("sklearn."),
        f"The pipeline's {step.class_path} is Python code, which visnet does not run. "
        "Load the file in Python and pass the estimator to visnet.load.",
    )
    return step.class_name


def import_sklearn_model(live: Any, example_input: Any = None) -> Model:
    """Build the model, and verify it against `live`."""
    model, scalers = build_sklearn_model(live), _list_steps(live)[:-1]
    graph = model.network.graph
    normalization, examples = model.network.normalization, convert_examples(model, example_input)
    probes = [
        normalization.mean + probe * np.array(normalization.deviation)
        for probe in create_probes(graph.input_shape)
    ]
    probes += [] if examples is None else create_probes(graph.input_shape, examples)
    probes = [probe.astype(np.float64) for probe in probes]  # Scalers compute in their input's type.
    # A model that was fitted on a data frame warns that the probes have no feature names.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        verify_import(model, _create_reference(live, scalers, model), [(probe,) for probe in probes])
    return model


def _create_reference(live: Any, scalers: list[Any], model: Model) -> ReferenceModel:
    graph = model.network.graph

    def compute_outputs(probe: Probe) -> list[Array]:
        output = live.predict_proba(*probe) if hasattr(live, "predict_proba") else live.predict(*probe)
        return [np.reshape(output, (1, -1))[:, -graph.output_shape[0] :]]

    def compute_layers(probe: Probe) -> list[LayerValues]:
        """scikit-learn exposes no hidden activations, only the scalers' output."""
        (values,) = probe
        for scaler in scalers:
            values = np.asarray(scaler.transform(values))
        return [LayerValues(graph.input.name, values)]

    return ReferenceModel("scikit-learn", compute_outputs, compute_layers)


def _compose_scalers(scalers: list[Any], feature_count: int) -> Normalization:
    mean, std = np.zeros(feature_count), np.ones(feature_count)
    for scaler in scalers:
        center, scale = _get_center_and_scale(scaler)
        mean, std = mean + center * std, std * scale
    is_float64 = bool(np.any(np.abs(mean) > _MAX_FLOAT32_MEAN_TO_STD * np.abs(std)))
    return (
        Normalization(tuple(mean.tolist()), tuple(std.tolist()), float64=is_float64)
        if scalers
        else NO_NORMALIZATION
    )


def _get_center_and_scale(scaler: Any) -> tuple[Any, Any]:
    """The scaler computes (x - center) / scale."""
    match _get_class_name(scaler):
        case "StandardScaler":
            return scaler.mean_ if scaler.with_mean else 0, scaler.scale_ if scaler.with_std else 1
        case "RobustScaler":
            return scaler.center_ if scaler.with_centering else 0, scaler.scale_ if scaler.with_scaling else 1
        case "MinMaxScaler" if not getattr(scaler, "clip", False):
            return -scaler.min_ / scaler.scale_, 1 / scaler.scale_
        case "MaxAbsScaler" if not getattr(scaler, "clip", False):
            return 0, scaler.scale_
    raise VisnetError(
        f"visnet cannot reproduce the pipeline's {_get_class_name(scaler)}. "
        "Show its last step alone, on inputs that the earlier steps have transformed."
    )
