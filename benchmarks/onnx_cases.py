"""Counts the node test cases of the installed onnx package that visnet computes correctly.

    python -m benchmarks.onnx_cases [--verbose] [name pattern]

A case's first input is the network's input, and its other inputs are stored as constants. A case is

- right if each of its outputs is an output of the network, and has the expected values in the expected order,
  within the case's own tolerance or 1e-5 of the largest. Shapes may differ, as visnet keeps a sample axis;
- wrong if the network runs and an output is outside that;
- partial if the outputs that visnet computes are right, but some are missing;
- unsupported if visnet reports a layer that cannot run, or refuses the file;
- skipped unless its first input is a float32 tensor with at least one axis and one element.
"""

import argparse
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from visnet.errors import VisnetError
from visnet.formats.onnx import read_onnx
from visnet.ops import Unsupported

ABSOLUTE_TOLERANCE = 1e-5
"""Of the largest expected magnitude. Sums in another order differ by about this much."""


def _to_arrays(values: Iterable[Any]) -> list[Any]:
    return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def _is_close(actual: Any, expected: Any, case: TestCase) -> bool:
    """visnet computes 16-bit floats in float32."""
    relative_tolerance = max(case.rtol, 1e-2 * (np.asarray(expected).itemsize == 2))
    expected = np.asarray(expected, np.float64)
    tolerance = max(case.atol, ABSOLUTE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.size(actual) == expected.size and np.allclose(
        np.ravel(actual), expected.ravel(), relative_tolerance, tolerance, equal_nan=True
    )


def run_case(case: TestCase, directory: Path) -> tuple[str, str]:
    """The outcome, and its reason."""
    assert case.model and case.data_sets
    inputs, expected_outputs = map(_to_arrays, case.data_sets[0])
    x = inputs[0] if inputs else None
    if not (isinstance(x, np.ndarray) and x.dtype == np.float32 and x.size and x.ndim):
        return "skipped", ""
    if not all(isinstance(each, np.ndarray | np.generic) for each in (*inputs, *expected_outputs)):
        return "unsupported", "sequences and optional values"
    proto = deepcopy(case.model)
    for declared, array in list(zip(proto.graph.input, inputs, strict=True))[1:]:
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), declared.name))
    onnx.save(proto, directory / "case.onnx")
    try:
        model = read_onnx(directory / "case.onnx")
        if not model.network.graph.is_runnable:
            return "unsupported", next(
                each.op.kind for each in model.network.graph if isinstance(each.op, Unsupported)
            )
        result = model.predict(x)
    except VisnetError as error:
        return "unsupported", str(error)
    expected = dict(zip((each.name for each in proto.graph.output), expected_outputs, strict=True))
    # Beside floats, visnet leaves out outputs of integers, such as predicted labels.
    first_name = min(expected, key=lambda name: np.asarray(expected[name]).dtype.kind != "f")
    outputs = result if isinstance(result, dict) else {first_name: result}
    for name, output in outputs.items():
        if not _is_close(output, expected[name], case):
            return "wrong", f"output {name}"
    return ("right", "") if len(outputs) == len(expected) else ("partial", "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--verbose", action="store_true", help="list the unsupported cases too")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if re.search(arguments.pattern, case.name)]
    counts, expanded_counts = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        for case in cases:
            outcome, reason = run_case(case, Path(directory))
            counts[outcome] += 1
            expanded_counts[outcome] += "_expanded" in case.name
            if outcome == "wrong" or (arguments.verbose and outcome in ("unsupported", "partial")):
                print(f"{outcome:12}{case.name}: {reason}")
    print(f"onnx {onnx.__version__}: {len(cases):,} cases")
    for outcome in ("right", "wrong", "partial", "unsupported", "skipped"):
        print(
            f"{outcome:12}{counts[outcome]:6,} ({expanded_counts[outcome]:,} are functions expanded to nodes)"
        )


if __name__ == "__main__":
    main()
