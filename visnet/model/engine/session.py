"""Caches the compiled plans of recently run graphs, and binds a network's weights and ablations to them."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from visnet.arrays import Floats, Shape
from visnet.kernels.memory import allocate, copy_aligned, get_base_array
from visnet.kernels.plan import Plan
from visnet.kernels.relocation import Relocation, create_placeholder, is_readable_in_place
from visnet.model.engine.plan_builder import build_keep_mask, build_normalization_rows
from visnet.model.graph import Graph, Layer
from visnet.model.network import MAX_COPIED_SIZE, NO_NORMALIZATION, Network
from visnet.progress import Progress

MAX_SESSION_COUNT = 4
MAX_PLAN_COUNT = 16
"""For each session, in addition to one for each layer's weight gradients."""
MEMORY_BUDGET_BYTES = 2**30
"""For the buffers and weight copies of all sessions. The last plan that ran is kept in any case."""
MAX_OTHER_BINDING_BYTES = 2**26
"""A larger session is discarded once its network runs with other symbolic sizes."""


class WeightBinding:
    """One tensor of a session: the array that plans are built with, and the array that they read."""

    def __init__(self, shape: Shape) -> None:
        self.is_relocated = math.prod(shape) > MAX_COPIED_SIZE
        self.operand = create_placeholder(shape) if self.is_relocated else allocate(shape)
        self._copy = None if self.is_relocated else self.operand
        # A weak reference, so that an idle session does not keep a discarded network's weights alive.
        self._get_tensor: Callable[[], Floats | None] = lambda: None

    @property
    def byte_count(self) -> int:
        return 0 if self._copy is None else self._copy.nbytes

    def bind_tensor(self, tensor: Floats) -> bool:
        """Return whether the tensor changed. Tensors are immutable, so identity detects a change."""
        if self._get_tensor() is tensor:
            return False
        if self.is_relocated:
            # Network's constructor ensures that it is readable, but unpickling bypasses the constructor.
            self._copy = None if is_readable_in_place(tensor) else copy_aligned(tensor)
        else:
            self.operand[...] = tensor
        self._get_tensor = weakref.ref(tensor)
        return True

    def get_array(self) -> Floats:
        array = self._get_tensor() if self._copy is None else self._copy
        assert array is not None
        return array


class CompiledPlan[Buffers]:
    """A compiled plan, with the input and output buffers that Python accesses."""

    def __init__(
        self,
        plan: Plan,
        buffers: Buffers,
        bindings: Sequence[WeightBinding],
        progress: Progress,
        relocated_outputs: Iterable[Floats] = (),
    ) -> None:
        """`bindings` are the tensors that `plan` may read. The caller redirects `relocated_outputs`."""
        self.buffers = buffers
        self.program, self.pointers = plan.compile_relocatable(progress)
        self._setup, setup_pointers = plan.setup.compile_relocatable(progress)
        self._relocations: list[tuple[WeightBinding, Relocation]] = [
            (binding, pointers.find_relocation(binding.operand))
            for binding in bindings
            if binding.is_relocated
            for pointers in (self.pointers, setup_pointers)
        ]
        self._weights_version = -1
        bases = map(get_base_array, plan.list_arrays() + plan.setup.list_arrays())
        self.allocations = {id(base): np.asarray(base).nbytes for base in bases}
        """The size in bytes of each buffer and packed weight, by the id of its base array."""
        for operand in (*(binding.operand for binding in bindings), *relocated_outputs):
            self.allocations.pop(id(get_base_array(operand)), None)

    def sync_weights(self, weights_version: int) -> None:
        """Point the calls at the bound tensors, and recompute the packed weights, if the version is new."""
        if self._weights_version != weights_version:
            for binding, relocation in self._relocations:
                relocation.redirect_to(binding.get_array())
            self._setup.run()
            self._weights_version = weights_version


class ExecutionSession:
    """The plans of every graph with one structure. Only one caller holds it at a time."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.structure = graph, get_structure(graph)
        self._bindings = {
            layer: {name: WeightBinding(shape) for name, shape in shapes.items()}
            for layer, shapes in graph.weight_shapes.items()
        }
        self.weights = {
            layer: {name: binding.operand for name, binding in bindings.items()}
            for layer, bindings in self._bindings.items()
        }
        """The arrays to build plans with. A large one is a placeholder, which holds no values."""
        self.keep_masks: dict[str, Floats] = {}
        """For each layer that has had ablated units. Plans read the masks at run time."""
        self.packed_weights: dict[Hashable, Floats] = {}
        """See `OpContext.get_packed_buffer`."""
        self.normalization: dict[str, Floats] = {}
        self.byte_count = sum(binding.byte_count for binding in self.list_bindings(graph.layers))
        """Of its plans and weight copies."""
        self._normalization_buffers = {
            name: allocate((2, *shape[-2:])) for name, shape in graph.input_packing.shapes.items()
        }
        self._synced_normalization = NO_NORMALIZATION
        self._get_synced_network: Callable[[], Network | None] = lambda: None
        self._weights_version = 0
        self._plans: dict[Hashable, CompiledPlan[Any]] = {}
        """The most recently used comes last."""
        self._reference_counts: Counter[int] = Counter()
        """The number of plans that have each key in their `allocations`."""

    @property
    def plan_count(self) -> int:
        return len(self._plans)

    def list_bindings(self, layers: Sequence[Layer]) -> list[WeightBinding]:
        return [binding for layer in layers for binding in self._bindings[layer.name].values()]

    def sync_network(self, network: Network) -> None:
        """Bind the weights, ablations and input normalization of `network`, which must outlive the run."""
        if self._get_synced_network() is network:
            return
        if network.normalization != self._synced_normalization:
            self._synced_normalization, self.normalization = network.normalization, {}
            for name, rows in build_normalization_rows(network).items():
                self.normalization[name] = self._normalization_buffers[name]
                self.normalization[name][...] = rows
        self.graph = network.graph
        self._sync_keep_masks()
        for layer, bindings in self._bindings.items():
            for name, binding in bindings.items():
                previous_byte_count = binding.byte_count
                self._weights_version += binding.bind_tensor(network.weights[layer][name])
                self.byte_count += binding.byte_count - previous_byte_count
        self._get_synced_network = weakref.ref(network)

    def _sync_keep_masks(self) -> None:
        for layer in self.graph:
            if layer.name in self.keep_masks:
                self.keep_masks[layer.name][...] = build_keep_mask(self.graph, layer)
            elif layer.ablated_units:
                self.keep_masks[layer.name] = build_keep_mask(self.graph, layer)
                # Masking every layer in advance would slow down the networks that have no ablations.
                while self._plans:
                    self.evict_oldest_plan()

    def get_plan[Buffers](
        self, key: Hashable, build: Callable[[], CompiledPlan[Buffers]]
    ) -> CompiledPlan[Buffers]:
        """The plan for `key`, ready to run on the current weights."""
        key = key, *self.normalization
        if key in self._plans:
            self._plans[key] = self._plans.pop(key)
        else:
            self._add_plan(key, build())
        plan = self._plans[key]
        plan.sync_weights(self._weights_version)
        return plan

    def _add_plan(self, key: Hashable, plan: CompiledPlan[Any]) -> None:
        self._plans[key] = plan
        self.byte_count += self._count_unreferenced_bytes(plan)
        self._reference_counts.update(plan.allocations.keys())
        if len(self._plans) > MAX_PLAN_COUNT + len(self.graph.layers):
            self.evict_oldest_plan()
        # The new plan's pages are committed only when it runs, so evicting now lowers the peak.
        with _lock:
            _enforce_memory_budget(self)

    def evict_oldest_plan(self) -> None:
        plan = self._plans.pop(next(iter(self._plans)))
        self._reference_counts -= Counter(plan.allocations.keys())
        self.byte_count -= self._count_unreferenced_bytes(plan)
        self.packed_weights = {
            key: array
            for key, array in self.packed_weights.items()
            if id(get_base_array(array)) in self._reference_counts
        }

    def _count_unreferenced_bytes(self, plan: CompiledPlan[Any]) -> int:
        return sum(size for key, size in plan.allocations.items() if key not in self._reference_counts)


def get_structure(graph: Graph) -> tuple[Layer, ...]:
    """The layers without their ablations and frozen flags, on which a session does not depend."""
    return tuple(
        replace(layer, frozen=False, frozen_tensors=frozenset(), ablated_units=frozenset())
        if layer.frozen or layer.frozen_tensors or layer.ablated_units
        else layer
        for layer in graph
    )


_idle_sessions: list[ExecutionSession] = []
"""The most recently used comes first."""
_lock = threading.Lock()


@contextmanager
def acquire_session(network: Network) -> Iterator[ExecutionSession]:
    """Acquire a session for `network`. If another thread holds the graph's, create one instead of waiting."""
    with _lock:
        session = _find_idle_session(network.graph)
        if session:
            _idle_sessions.remove(session)
        else:
            _discard_other_bindings(network.graph)
    session = session or ExecutionSession(network.graph)
    session.sync_network(network)
    yield session
    with _lock:
        _enforce_memory_budget(session)
        _idle_sessions[:] = [session, *_idle_sessions][:MAX_SESSION_COUNT]


def _find_idle_session(graph: Graph) -> ExecutionSession | None:
    if _idle_sessions and _idle_sessions[0].graph is graph:
        return _idle_sessions[0]
    structure = get_structure(graph)
    return next((each for each in _idle_sessions if each.structure == structure), None)


def _discard_other_bindings(graph: Graph) -> None:
    """Typing binds a graph to one length after another, and each large session would stay idle."""
    _idle_sessions[:] = [
        session
        for session in _idle_sessions
        if session.byte_count <= MAX_OTHER_BINDING_BYTES
        or session.graph.sizes == graph.sizes
        or session.graph.weight_shapes != graph.weight_shapes
    ]


def _enforce_memory_budget(session: ExecutionSession) -> None:
    """Discard idle sessions, and then plans of the acquired `session`, least recently used first."""
    available_bytes = MEMORY_BUDGET_BYTES - session.byte_count
    while _idle_sessions and sum(each.byte_count for each in _idle_sessions) > available_bytes:
        _idle_sessions.pop()
    while session.plan_count > 1 and session.byte_count > MEMORY_BUDGET_BYTES:
        session.evict_oldest_plan()
