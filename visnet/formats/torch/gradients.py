"""Which of a traced module's tensors PyTorch trains, and where its gradients differ from visnet's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from visnet.arrays import Array
from visnet.formats.builder.graph import PendingLayer
from visnet.ops import Affine, Attention, MatMul, Noise


@dataclass
class GradientFlow:
    """Records each call while tracing. `apply` then marks the pending layers as frozen or untrainable."""

    _tensors: list[tuple[PendingLayer, str, list[torch.Tensor]]] = field(default_factory=list)
    """Each trainable tensor of each layer, with the module's tensors that it was made from."""
    _detached_inputs: list[tuple[PendingLayer, PendingLayer]] = field(default_factory=list)
    """(consumer, source) for each input that passes no gradient back."""

    def record_call(
        self,
        layers: Sequence[PendingLayer],
        constants: Mapping[str, torch.Tensor],
        converted: Sequence[tuple[torch.Tensor, Array]],
        detached_inputs: Sequence[PendingLayer],
    ) -> None:
        """`layers` were added for a call whose constant tensors are `constants`, by parameter name.

        `converted` has all its constant tensors, even those in lists, with the arrays that they became.
        """
        weights = [array for layer in layers for array in layer.weights.values()]
        copied: list[torch.Tensor] = [
            tensor
            for tensor, array in converted
            if isinstance(tensor, torch.nn.Parameter)
            and not any(np.may_share_memory(array, each) for each in weights)
        ]
        affine_sources = list(constants.values())[:1]
        if any(isinstance(layer.op, MatMul) for layer in layers):
            affine_sources = [each for name, each in constants.items() if name == "attn_mask"]
        is_learned = any(each.requires_grad for each in affine_sources)
        for layer in layers:
            if isinstance(layer.op, Attention) and is_learned:
                layer.untrainable = "a learned attn_mask"
            self._detached_inputs += [(layer, source) for source in detached_inputs]
            if isinstance(layer.op, Affine):
                held = [
                    each
                    for each, array in converted
                    if any(np.may_share_memory(array, tensor) for tensor in layer.weights.values())
                ]
                self._tensors.append((layer, "bias", held or affine_sources))
                # Attention is fused during the trace, before `apply` knows better.
                layer.has_learned_constants = is_learned
                continue
            specs = layer.op.declare_parameters([source.shape for source in layer.inputs])
            for name in (name for name, spec in specs.items() if spec.trainable):
                viewed = [
                    each for each, array in converted if np.may_share_memory(array, layer.weights[name])
                ]
                named = [constants[name]] if name in constants else []
                self._tensors.append((layer, name, viewed or named or copied))

    def apply(
        self, layers: Sequence[PendingLayer], outputs: Sequence[torch.Tensor], output_layer: PendingLayer
    ) -> None:
        """If `outputs` have no autograd graph, only the parameters' `requires_grad` is known."""
        nodes = _collect_nodes([each.grad_fn for each in outputs if each.grad_fn]) or None
        if custom := [type(node).__name__ for node in nodes or () if isinstance(node, BackwardCFunction)]:
            output_layer.untrainable, nodes = f"the custom gradient {min(custom)}", None
        trained: set[PendingLayer] = set()
        for layer, name, sources in self._tensors:
            if not (tensors := [each for each in sources if _is_trained(each, nodes)]):
                layer.frozen_tensors.add(name)
                layer.has_learned_constants = False
                continue
            trained.add(layer)
            if isinstance(layer.op, Affine):
                layer.has_learned_constants = tensors[0].requires_grad
            elif len(tensors) < len(sources):
                layer.untrainable = f"a partly frozen {name}"
            elif not all(map(_is_parameter_copy, tensors)):
                layer.untrainable = f"a pruned or reparametrized {name}"
        if nodes is None:
            return
        for layer in layers:
            if not (trained.isdisjoint(layer.inputs) or isinstance(layer.op, Noise)):
                trained.add(layer)
        for consumer, source in self._detached_inputs:
            if source in trained and not isinstance(consumer.op, Noise):
                consumer.untrainable = "a detached input"


def _is_parameter_copy(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is a parameter or a view of one, possibly repeated for each sample."""
    base = tensor if tensor._base is None else tensor._base
    if base.grad_fn is not None and base.grad_fn.name().startswith("Repeat"):
        return hasattr(base.grad_fn.next_functions[0][0], "variable")
    return base.is_leaf


def _is_trained(tensor: torch.Tensor, nodes: set[Any] | None) -> bool:
    if nodes is None:
        return tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter)
    return tensor.requires_grad and get_gradient_edge(tensor).node in nodes


def _collect_nodes(roots: Sequence[Any]) -> set[Any]:
    """Every node of the autograd graph that a gradient from `roots` reaches."""
    nodes, pending = set(roots), list(roots)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in nodes:
                nodes.add(node)
                pending.append(node)
    return nodes
