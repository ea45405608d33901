"""The recordings of many samples, computed only as they are read."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from visnet.arrays import Array, Floats
from visnet.model import engine
from visnet.model.network import Network
from visnet.model.recording import Recording


class _LayerValues(Mapping[str, Floats]):
    """Layer name → [sample, ...]. A layer is computed when it is first read."""

    def __init__(self, network: Network, compute_values: Callable[..., Floats]) -> None:
        self._names = [layer.name for layer in network.graph.runnable_layers]
        self._compute_values = compute_values
        self._values: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._values:
            if name not in self:
                raise KeyError(name)
            self._values[name] = self._compute_values(layer=name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class RecordingBatch:
    """`before` and `after` have a leading sample axis, without dropout. `batch[i]` is one `Recording`."""

    def __init__(self, network: Network, samples: Array, record_sample: Callable[[int], Recording]) -> None:
        predict = partial(engine.predict, network, samples)
        self.before: Mapping[str, Floats] = _LayerValues(network, partial(predict, pre_activation=True))
        self.after: Mapping[str, Floats] = _LayerValues(network, predict)
        self._indices, self._record_sample = range(len(samples)), record_sample

    def __getitem__(self, index: int) -> Recording:
        return self._record_sample(self._indices[index])

    def __iter__(self) -> Iterator[Recording]:
        return map(self._record_sample, self._indices)

    def __len__(self) -> int:
        return len(self._indices)
