"""A trained factor for each channel, such as the layer scale of ConvNeXt."""

from collections.abc import Sequence
from dataclasses import dataclass

from visnet.arrays import Floats, Shape
from visnet.kernels.elementwise import add_product, multiply, reduce_axes
from visnet.ops.context import ForwardResult, OpContext, apply_elementwise
from visnet.ops.elementwise import ElementwiseOp
from visnet.ops.parameters import ParameterSpec


@dataclass(frozen=True)
class Scale(ElementwiseOp):
    """z = weight x"""

    keyword = "scale"
    default_name_prefix = "scale"

    def declare_parameters(self, inputs: Sequence[Shape]) -> dict[str, ParameterSpec]:
        return {"weight": ParameterSpec(inputs[0][-1:], 1.0)}

    def forward(self, context: OpContext) -> ForwardResult:
        plan, (x,), weight = context.plan, context.inputs, context.weights["weight"]

        def backward(gradient: Floats) -> list[Floats]:
            if context.trains_weight:
                sums = context.gradient_sinks["weight"].get_partial_sums(plan)
                for samples in plan.iter_micro_batches():
                    reduce_axes(plan, add_product, *sums.get_accumulator(), gradient[samples], x[samples])
            return [apply_elementwise(plan, multiply, [gradient], weight)]

        return apply_elementwise(plan, multiply, [x], weight), backward
