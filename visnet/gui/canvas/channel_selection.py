"""Fills the tiles of an overview with the highest-ranked channels, and with those of the focused elements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from visnet.analysis.channel_ranking import compute_channel_scores, find_channel_groups, select_channels
from visnet.analysis.filters import compute_channel_terms
from visnet.arrays import Floats
from visnet.layout.diagram import Diagram
from visnet.layout.filter_diagram import with_input_channels
from visnet.layout.panels import GridAxis, Heatmap
from visnet.model.element import ElementRef
from visnet.model.recording import Recording


@dataclass(frozen=True, eq=False)
class ChannelSelection:
    overview: Diagram
    recording: Recording | None
    channels: Mapping[str, tuple[int, ...]]
    """Keyed by the last layer of each group in `find_channel_groups`."""
    _diagram_cache: dict[frozenset[tuple[str, int]], Diagram] = field(default_factory=dict)

    @classmethod
    def from_recording(
        cls, overview: Diagram, recording: Recording | None, previous: ChannelSelection | None
    ) -> ChannelSelection:
        """Channels of `previous` keep their tiles while they rank high. Without values, use the first."""
        graph = overview.layout_input.graph
        groups, counts = find_channel_groups(graph), dict[str, int]()
        for layer, count in overview.truncated_counts.items():
            counts[groups[layer]] = max(count, counts.get(groups[layer], 0))
        if previous and previous.overview.layout_input.graph.shapes != graph.shapes:
            previous = None
        incumbents = previous.channels if previous and previous.recording else {}
        channels = {
            group: select_channels(compute_channel_scores(recording, group), count, incumbents.get(group, ()))
            if recording and group in recording.after
            else tuple(range(count))
            for group, count in counts.items()
        }
        if previous and (previous.overview, previous.channels) == (overview, channels):
            return cls(overview, recording, channels, previous._diagram_cache)
        return cls(overview, recording, channels)

    def get_channels(self, layer: str) -> tuple[int, ...]:
        """The selected channels of `layer`. Empty if the overview displays all of them, or none."""
        count = self.overview.truncated_counts.get(layer)
        return (
            self.channels[find_channel_groups(self.overview.layout_input.graph)[layer]][:count]
            if count
            else ()
        )

    def build_diagram(self, elements: Iterable[ElementRef | None]) -> Diagram:
        """The overview with these channels. An absent channel of `elements` takes the last tile."""
        groups = find_channel_groups(self.overview.layout_input.graph)
        counts = self.overview.truncated_counts
        required = frozenset(
            (groups[element.layer], element.index[-1])
            for element in elements
            if element and element.index and element.layer in counts
            if not element.is_intermediate(self.overview.layout_input.graph)
            if element.index[-1] not in self.get_channels(element.layer)
        )
        if required not in self._diagram_cache:
            self._diagram_cache.clear()
            orders = {}
            for layer, count in counts.items():
                order = self.get_channels(layer)
                added = sorted(
                    each for group, each in required if group == groups[layer] and each not in order
                )
                orders[layer] = (*order[: max(count - len(added), 0)], *added)[:count]
            self._diagram_cache[required] = self.overview.with_channels(orders)
        return self._diagram_cache[required]


@dataclass(frozen=True, eq=False)
class FilterSelection(ChannelSelection):
    """The input channels in the rows of the Filter view, which `channels` has under the filter's layer."""

    terms: Floats | None = None
    """See `compute_channel_terms`. None if the layer has no values."""

    @classmethod
    def from_recording(
        cls, overview: Diagram, recording: Recording | None, previous: ChannelSelection | None
    ) -> ChannelSelection:
        """If not all channels have a row, select those whose terms vary most over the feature map."""
        filter_ref = overview.layout_input.filter_ref
        assert filter_ref
        rows = _get_row_axis(overview)
        channels, terms = rows.order, None
        if recording and filter_ref.layer in recording.after:
            with np.errstate(over="ignore", invalid="ignore"):
                terms = compute_channel_terms(recording, filter_ref)
                scores = np.nan_to_num(
                    terms.std(axis=(0, 1)) if terms[..., 0].size > 1 else np.abs(terms[0, 0])
                )
            if rows.displayed_count < rows.size:
                is_same = previous and previous.overview is overview and previous.recording
                incumbents = previous.channels[filter_ref.layer] if previous and is_same else ()
                channels = select_channels(scores, rows.displayed_count, incumbents)
        return cls(overview, recording, {filter_ref.layer: channels}, terms=terms)

    def build_diagram(self, elements: Iterable[ElementRef | None]) -> Diagram:
        """The omitted input channel of a weight or an input in `elements` takes the last row."""
        ((layer, channels),) = self.channels.items()
        found = (self._find_depth_index(element) for element in elements if element and element.index)
        added = [index for index in found if index is not None and index not in channels][:1]
        required = frozenset((layer, index) for index in added)
        if required not in self._diagram_cache:
            order = (*channels[: len(channels) - len(added)], *added)
            self._diagram_cache[required] = with_input_channels(self.overview, order)
        return self._diagram_cache[required]

    def append_sums(self, diagram: Diagram) -> Floats:
        """The array of a TermPanel in `diagram`."""
        assert self.terms is not None
        is_omitted = np.ones(self.terms.shape[-1], bool)
        is_omitted[list(_get_row_axis(diagram).order)] = False
        with np.errstate(over="ignore", invalid="ignore"):
            return np.dstack([self.terms, self.terms.sum(axis=-1, where=is_omitted), self.terms.sum(axis=-1)])

    def _find_depth_index(self, element: ElementRef) -> int | None:
        graph, filter_ref = self.overview.layout_input.graph, self.overview.layout_input.filter_ref
        assert filter_ref
        if element.tensor == "weight" and (element.layer, element.index[-1]) == filter_ref:
            return element.index[2]
        channels = filter_ref.find_input_channels(graph)
        is_input = element.tensor is None and element.layer in graph[filter_ref.layer].inputs
        return channels.index(element.index[-1]) if is_input and element.index[-1] in channels else None


def _get_row_axis(diagram: Diagram) -> GridAxis:
    assert diagram.layout_input.filter_ref
    (slices,) = diagram.list_panels(diagram.layout_input.filter_ref.layer, "weight")
    assert isinstance(slices, Heatmap)
    return slices.axes[0]


def update_selection(
    overview: Diagram, recording: Recording | None, previous: ChannelSelection | None
) -> ChannelSelection:
    """Return `previous` if it is for the same diagram and recording."""
    if previous and (previous.overview, previous.recording) == (overview, recording):
        return previous
    selection_type = FilterSelection if overview.layout_input.filter_ref else ChannelSelection
    return selection_type.from_recording(
        overview, recording, previous if type(previous) is selection_type else None
    )
