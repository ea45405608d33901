"""The ONNX nodes of a features layer."""

from visnet.formats.onnx.graph_builder import OnnxGraphBuilder
from visnet.formats.onnx.op_writers import WriterInputs, WriterWeights, register_writer, use_channels_last
from visnet.ops import Features

DECOMPOSED_OPS = (Features,)
"""The ops whose nodes the importer would not read back as one layer."""


@register_writer(Features, use_channels_last)
def _write_features(
    builder: OnnxGraphBuilder, op: Features, inputs: WriterInputs, weights: WriterWeights
) -> str:
    columns = {
        index: builder.add_node("Gather", inputs[0].name, builder.add_integers("index", [index]), axis=1)
        for index in sorted({index for term in op.terms for index in term.factors})
    }
    outputs = []
    for term in op.terms:
        factors = [columns[index] for index in term.factors]
        if term.frequency:
            angle = builder.add_node("Mul", *factors, builder.add_floats("frequency", term.frequency))
            outputs.append(builder.add_node("Sin", angle))
        else:
            outputs.append(builder.add_node("Mul", *factors) if len(factors) == 2 else factors[0])
    return builder.add_node("Concat", *outputs, axis=1)
