"""Loads a SavedModel's serving signature, or a frozen GraphDef."""

from pathlib import Path
from typing import Any

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.errors import convert_read_errors
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.checkpoints.checkpoint import Checkpoint, SizeBudget, read_file_bytes
from visnet.formats.checkpoints.tensorflow import VALUE_SUFFIX, read_tensorflow_checkpoint, read_variables
from visnet.formats.tensorflow.graph_def import InlinedGraph, decode_tensor, translate_graph
from visnet.formats.tensorflow.schema import parse_message
from visnet.model.model import Model
from visnet.progress import Progress

_DEFAULT_SIGNATURE = "serving_default"


def read_saved_model(path: Path, progress: Progress) -> Model | Checkpoint:
    """`path` is saved_model.pb. A model with no signature has only its variables."""
    directory = path.parent.resolve()
    index_path = directory / "variables" / "variables.index"
    require(index_path.resolve().is_relative_to(directory), f"{index_path} links outside its directory.")
    meta_graphs = parse_message("SavedModel", read_file_bytes(path)).meta_graphs
    require(bool(meta_graphs), f"{path.name} holds no graph. Save the model again.")
    meta_graph = next((each for each in meta_graphs if "serve" in each.meta_info_def.tags), meta_graphs[0])
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if not names:
        return read_tensorflow_checkpoint(index_path)
    has_variables = any(node.op.startswith("Var") for node in meta_graph.graph_def.node)
    require(
        index_path.is_file() or not has_variables, f"{path.name} needs its variables directory beside it."
    )
    variables = read_variables(index_path)[0] if has_variables else {}
    with convert_read_errors(directory, "a SavedModel"):
        if _DEFAULT_SIGNATURE not in names and len(names) > 1:
            raise UnsupportedOpError(
                f"with the signatures {', '.join(names)}, and none named {_DEFAULT_SIGNATURE}"
            )
        signature = meta_graph.signature_def[_DEFAULT_SIGNATURE if len(names) > 1 else names[0]]
        graph = InlinedGraph(meta_graph.graph_def)
        inputs, outputs = get_tensor_names(signature.inputs), get_tensor_names(signature.outputs)
        return translate_graph(
            graph, inputs, outputs, _match_variables(graph, variables), directory.name, progress
        )


def read_frozen_graph(path: Path, progress: Progress) -> Model:
    graph_def = parse_message("GraphDef", read_file_bytes(path))
    with convert_read_errors(path, "a frozen TensorFlow graph"):
        graph = InlinedGraph(graph_def)
        require(bool(sinks := graph.list_sinks()), "it holds no operations")
        return translate_graph(graph, {}, {name: name for name in sinks}, {}, path.stem, progress)


def get_tensor_names(infos: Any) -> dict[str, str]:
    """The tensor of each of a signature's inputs or outputs, sorted by name."""
    return {name: infos[name].name for name in sorted(infos)}


def _match_variables(graph: InlinedGraph, variables: dict[str, Array]) -> dict[str, Array]:
    """By node, each variable's value. The graph assigns it from the RestoreV2 op that lists its key."""
    values, keys_by_node = {}, {}
    for node in graph.nodes.values():
        if node.op not in ("AssignVariableOp", "Assign"):
            continue
        variable, source = map(graph.resolve, node.inputs)
        if (restore := graph.nodes[source.node]).op != "RestoreV2":
            continue
        if source.node not in keys_by_node:
            constant = graph.nodes[graph.resolve(restore.inputs[1]).node]
            keys_by_node[source.node] = decode_tensor(
                constant.proto.attr["value"].tensor, SizeBudget().reserve
            )
        if (key := keys_by_node[source.node][source.output_index].removesuffix(VALUE_SUFFIX)) in variables:
            values[variable.node] = variables[key]
    return values
