"""Fixed functions and reductions against PyTorch, at ordinary and special values."""

import numpy as np
import pytest
import torch

from tests.engine.cases import build_network, draw_normal
from tests.engine.oracle import Oracle
from tests.engine.test_against_pytorch import assert_recording_agrees
from tests.explanation.test_explanations import assert_all_explained, build_explainer
from visnet.errors import VisnetError
from visnet.model.engine import predict
from visnet.ops.functions import FUNCTION_SPECS
from visnet.ops.reduce import REDUCTIONS

FUNCTIONS = [name for name, spec in FUNCTION_SPECS.items() if not spec.argument_names]
FUNCTIONS += ["pow 3", "pow -2", "pow 0.3", "pow 0", "times -2.5", "clip -0.5,0.6"]
MAGNITUDES = [
    0,
    *np.geomspace(1e-30, 1e30, 61),
    *np.arange(0.125, 9, 0.125),
    88.5,
    100,
    2**23 - 0.5,
    3e38,
    np.inf,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function_values_over_the_float32_range(function):
    x = np.float32([[*MAGNITUDES, *np.negative(MAGNITUDES), np.nan]])
    is_periodic = function in ("sin", "cos", "tan")
    x = x[:, ~(abs(x[0]) > 9)] if is_periodic else x
    network = build_network(f"input {x.size} | function {function}")
    expected = Oracle(network)(x).detach().float()
    expected[np.isnan(x) & (function == "sign")] = np.nan  # As in NumPy. PyTorch gives 0.
    tolerance = {"rtol": 2e-5, "atol": 3e-7 if is_periodic else 1e-37}
    torch.testing.assert_close(torch.tensor(predict(network, x)), expected, equal_nan=True, **tolerance)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function_gradients_and_explanations(function):
    domain = "sigmoid | function reciprocal" if function == "acosh" else "sigmoid"
    text = f"input 3 | dense 5 {domain} | function {function}"
    assert_recording_agrees(build_network(text), draw_normal(3), draw_normal(5, seed=1), "squared-error")
    assert_all_explained(*build_explainer(text))


@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.parametrize("axes", ["0", "-1 keep"])
def test_reductions_with_ties_and_zeros(kind, axes):
    text = f"input 3x3 | activation | reduce {kind} axes {axes}"
    network, sample = build_network(text), np.float32([[0, 0, 0], [2, 0, 2], [2, -1, -1]])
    assert_recording_agrees(network, sample, draw_normal(*network.graph.output_shape), "squared-error")
    assert_all_explained(*build_explainer(text))


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reductions_of_special_values(kind):
    network = build_network(f"input 3 | reduce {kind}")
    x = np.float32([[1, np.nan, 2], [-np.inf] * 3, [1, np.inf, 2], [500, 501, -np.inf]])
    expected = getattr(torch.tensor(x), kind)(1)[:, None] if "arg" in kind else Oracle(network)(x).detach()
    np.testing.assert_allclose(predict(network, x), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("function pow", "pow takes an exponent"),
        ("function exp 2", "exp takes no number"),
        ("function clip 1,0", "bounds must ascend"),
        ("reduce sum axes 0,-2", "axes must be distinct"),
        ("reduce argmax axes 0,1", "argmax takes one axis"),
    ],
)
def test_invalid_settings_are_named(layer, message):
    with pytest.raises(VisnetError, match=message):
        build_network(f"input 2x3 | {layer}")
