"""The onnx package's node test cases: each gives the expected output or is reported as unsupported."""

import importlib
import pkgutil
import warnings
from copy import deepcopy

import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
import pytest
from onnx import numpy_helper

from tests.formats.graphs.checks import list_unsupported_kinds, save_proto
from visnet.formats.onnx import read_onnx
from visnet.formats.onnx.translate import TRANSLATORS

# These have no case with an input of floats and an output that depends on its values.
WITHOUT_CASES = {
    "RandomNormalLike",
    "ReduceLogSumExp",
    "Shape",
    "Size",
    "Scaler",
    "ZipMap",
    "Erfc",
    "And",
    "Or",
    "Not",
    "Equal",
    "Where",
}
ONLY_UNSUPPORTED_CASES = {"Concat", "Max", "Min", "ReverseSequence"}
ONLY_UNSUPPORTED_CASES |= {"Attention", "Einsum", "GatherND", "IsNaN"}


@pytest.fixture(scope="module")
def cases():
    """Importing a module registers its cases. Those of all ops together take too long to build."""
    kinds = {kind.lower() for kind in TRANSLATORS} | {"batchnorm", "instancenorm", "mvn"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in kinds:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if has_float_input(case)]


def has_float_input(case):
    x = case.data_sets[0][0][0]
    x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
    return isinstance(x, np.ndarray) and x.dtype == np.float32 and x.size and x.ndim


def to_arrays(values):
    return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def with_stored_operands(case):
    """Every input but the first becomes a weight."""
    model = deepcopy(case.model)
    for declared, array in list(zip(model.graph.input, to_arrays(case.data_sets[0][0]), strict=True))[1:]:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), declared.name))
    return model


@pytest.mark.parametrize("kind", sorted(set(TRANSLATORS) - WITHOUT_CASES))
def test_node_cases(kind, cases, tmp_path):
    match_count = 0
    for case in (each for each in cases if [node.op_type for node in each.model.graph.node] == [kind]):
        (x, *_), expected_outputs = map(to_arrays, case.data_sets[0])
        model = read_onnx(save_proto(with_stored_operands(case), tmp_path))
        if model.network.graph.output not in model.network.graph.runnable_layers:
            assert list_unsupported_kinds(model)[0].startswith(kind), case.name
            continue
        outputs = result.values() if isinstance(result := model.predict(x), dict) else [result]
        for output, expected in zip(outputs, expected_outputs, strict=False):
            # visnet keeps a sample axis where a case has none, and computes 16-bit floats in float32.
            actual, tolerance = output.reshape(expected.shape), 1e-2 if expected.itemsize < 4 else 1e-3
            np.testing.assert_allclose(actual, expected.astype(float), tolerance, 1e-5, err_msg=case.name)
        match_count += 1
    assert match_count or kind in ONLY_UNSUPPORTED_CASES
