"""Re-evaluates every equation, sum and grid of an explanation and compares it with the stated result."""

import math
import re
from statistics import NormalDist

import numpy as np
import pytest

from visnet.explanation.activation_curves import evaluate_activation
from visnet.explanation.document import Curve, Equation, Grids, Number, Sum
from visnet.explanation.terms import get_array

EVAL_NAMESPACE = {
    **{
        name: getattr(math, name)
        for name in ("exp", "tanh", "sqrt", "sin", "cos", "tan", "erf", "floor", "ceil")
    },
    **{
        name: getattr(math, name)
        for name in ("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
    },
    "inf": math.inf,
    "ln": math.log,
    "sign": np.sign,
    "σ": lambda z: 1 / (1 + math.exp(-z)),
    "Φ": NormalDist().cdf,
    "φ": NormalDist().pdf,
}
PYTHON_OPERATORS = str.maketrans({"−": "-", "×": "*", "²": "**2", "³": "**3", "√": "sqrt", "½": "0.5"})


def evaluate_parts(parts):
    """Evaluate the expression as text, so that missing parentheses around a negative number fail."""
    text = "".join(repr(part.value) if isinstance(part, Number) else part for part in parts)
    return eval(re.sub(r"\|(.*?)\|", r"abs(\1)", text).translate(PYTHON_OPERATORS), dict(EVAL_NAMESPACE))


def approximate(value, scale=0):
    return pytest.approx(value, rel=2e-4, abs=2e-5 * scale + 1e-6)


def list_blocks(explanation, kind=object):
    return [block for section in explanation.sections for block in section.blocks if isinstance(block, kind)]


def check_explanation(explanation, recording):
    """Check every block, and return the results of the equations and sums."""
    results = []
    for block in list_blocks(explanation):
        match block:
            case Equation(_, parts, result):
                if parts:
                    assert evaluate_parts(parts) == approximate(result.value), block
                results.append(result.value)
            case Sum():
                _check_sum(block, recording)
                results.append(block.total.value)
            case Grids((patch, kernel, products)):
                np.testing.assert_allclose(patch.values * kernel.values, products.values, rtol=1e-5)
            case Curve(activation, z, a):
                assert float(evaluate_activation(activation, z)) == approximate(a)
        for grid in block.grids if isinstance(block, Grids) else ():
            for index in np.ndindex(grid.values.shape):
                if element := grid.get_element(*index):
                    assert grid.values[index] == get_array(recording, element)[element.index]
    return results


def _check_sum(block, recording):
    parts = [term.value for term in block.terms] + [each.value for each in (block.rest, block.bias) if each]
    assert sum(parts) == approximate(block.total.value, sum(map(abs, parts))), block
    for term in block.terms:
        if term.factors and block.multiplies:
            assert math.prod(factor.value for factor in term.factors) == approximate(term.value)
        for factor in term.factors:
            if factor.role == "weight":
                assert factor.value == get_array(recording, factor.cell)[factor.cell.index]
