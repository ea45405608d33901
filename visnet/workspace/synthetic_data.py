"""Editing a synthetic dataset in place. Every setting is a data option, so it is persisted."""

from dataclasses import replace
from typing import Any

from visnet.arrays import Floats
from visnet.data.builtin.synthetic import get_synthetic_options
from visnet.data.compatibility import match_model_and_data
from visnet.data.open import open_data
from visnet.data.options import DataOptions
from visnet.model.mlp_edits import is_plain_mlp, replace_output_layer
from visnet.model.recipe import TrainingState
from visnet.workspace.workspace import Workspace


class SyntheticDataController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def options(self) -> DataOptions | None:
        """None unless the dataset is synthetic."""
        return get_synthetic_options(self._workspace.dataset.value)

    @property
    def accepts_points(self) -> bool:
        dataset = self._workspace.dataset.value
        return bool(self.options and dataset and dataset.classifies)

    def select_dataset(self, name: str) -> None:
        """Keep the weights, and begin a new run. The other task needs a new output layer."""
        workspace, previous = self._workspace, self._workspace.dataset.value
        assert previous and self.options
        if name == previous.name:
            return
        dataset, model = open_data(name, replace(self.options, points=())), workspace.model.value
        if dataset.task != previous.task and is_plain_mlp(model.network.graph):
            model = replace_output_layer(model, len(dataset.class_names))
        state = TrainingState(provenance=model.state.provenance)
        model, dataset = match_model_and_data(replace(model, state=state, curves={}, data_name=name), dataset)
        workspace.edit(f"Change to {dataset.title}", model, dataset)

    def set_sample_count(self, sample_count: int) -> None:
        self._update_options("Change of Samples", sample_count=sample_count)

    def set_test_fraction(self, test_fraction: float) -> None:
        self._update_options("Change of Test Split", test_fraction=test_fraction)

    def set_noise(self, noise: float) -> None:
        self._update_options("Change of Noise", noise=noise)

    def add_point(self, point: Floats, target: int) -> None:
        """Append `point`, of class `target`, to the training samples."""
        assert self.options is not None
        points = (*self.options.points, (float(point[0]), float(point[1]), target))
        self._update_options("Added Points", points=points)

    def remove_added_points(self) -> None:
        self._update_options("Removal of Added Points", points=())

    def _update_options(self, title: str, **changes: Any) -> None:
        workspace, dataset = self._workspace, self._workspace.dataset.value
        assert dataset and dataset.name and self.options
        changed = open_data(dataset.name, replace(self.options, **changes))
        workspace.edit_synthetic_data(title, match_model_and_data(workspace.model.value, changed)[1])
