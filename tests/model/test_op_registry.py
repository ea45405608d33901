"""Each registered op has its entry in every table that has no default."""

from dataclasses import dataclass

import pytest

import visnet.explanation.explainer
import visnet.formats.onnx.export  # noqa: F401 (These two import every table's entries.)
from visnet.errors import VisnetError
from visnet.explanation.forward import explain_pre_activation
from visnet.formats.onnx.graph_builder import OnnxGraphBuilder, OnnxValue
from visnet.formats.onnx.op_writers import OP_WRITERS, write_op
from visnet.ops import OPS, Dense, Op
from visnet.ops.elementwise import ElementwiseOp

SUPPORTED_OPS = [op for op in OPS.values() if op.is_supported]


@pytest.mark.parametrize("op", SUPPORTED_OPS)
def test_every_op_has_a_forward_explanation(op):
    assert explain_pre_activation.dispatch(op) is not explain_pre_activation.dispatch(Op)


@pytest.mark.parametrize("op", [op for op in SUPPORTED_OPS if not op.is_input])
def test_every_op_has_an_onnx_writer(op):
    assert op in OP_WRITERS


@pytest.fixture
def new_op():
    @dataclass(frozen=True)
    class Square(ElementwiseOp):
        keyword = "square"

        def forward(self, context):
            raise AssertionError("The test does not run the op.")

    yield Square()
    del OPS["square"]


def test_subclassing_registers_an_op(new_op):
    assert OPS["square"] is type(new_op)


def test_a_new_op_has_no_default_explanation(new_op):
    with pytest.raises(NotImplementedError, match="Square is not registered"):
        explain_pre_activation(new_op, None, None, None)


def test_a_new_op_has_no_default_onnx_writer(new_op):
    with pytest.raises(VisnetError, match="A square layer cannot be written as ONNX"):
        write_op(OnnxGraphBuilder(), new_op, [OnnxValue("x", (2,))], {}, (2,))


def test_a_duplicate_keyword_is_rejected():
    with pytest.raises(TypeError, match="keyword='dense' already belongs to Dense"):
        type("OtherDense", (Dense,), {"keyword": "dense"})
    assert OPS["dense"] is Dense
