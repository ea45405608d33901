"""One-click, undoable edits of a small network on two inputs. An active run continues through them."""

from visnet.model import mlp_edits
from visnet.ops.features import FeatureTerm
from visnet.workspace.workspace import Workspace

MAX_HIDDEN_LAYER_COUNT, MAX_UNIT_COUNT = 6, 512
SINE_FREQUENCY = 6
"""In raw units. It gives about two periods over a toy set."""


class MlpController:
    """The open graph must satisfy `mlp_edits.is_plain_mlp`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def list_switch_terms(self) -> list[FeatureTerm]:
        """x, y, x², y², xy, sin x and sin y. A sine that the network has keeps its frequency."""
        network = self._workspace.network
        sines = {term.factors: term for term in mlp_edits.get_feature_terms(network.graph) if term.frequency}
        # The features layer reads the normalized input.
        frequency = min(max(round(SINE_FREQUENCY * abs(network.normalization.deviation[0])), 1), 99)
        return [
            *map(FeatureTerm, [(0,), (1,), (0, 0), (1, 1), (0, 1)]),
            *(sines.get(factors, FeatureTerm(factors, frequency)) for factors in [(0,), (1,)]),
        ]

    def toggle_feature(self, index: int) -> None:
        """Switch term `index` of `list_switch_terms` on or off."""
        model, switches = self._workspace.model.value, self.list_switch_terms()
        terms = mlp_edits.get_feature_terms(model.network.graph)
        enabled = set(terms) ^ {switches[index]}
        ordered = [term for term in dict.fromkeys([*switches, *terms]) if term in enabled]
        self._workspace.edit("Change of Features", mlp_edits.set_feature_terms(model, ordered))

    def step_layer_count(self, step: int) -> None:
        edit = mlp_edits.add_hidden_layer if step > 0 else mlp_edits.remove_hidden_layer
        self._workspace.edit("Change of Layers", edit(self._workspace.model.value))

    def step_unit_count(self, hidden_index: int, step: int) -> None:
        model = self._workspace.model.value
        name = mlp_edits.list_hidden_layers(model.network.graph)[hidden_index].name
        unit_count = model.network.graph.shapes[name][0] + step
        self._workspace.edit("Change of Neurons", mlp_edits.set_unit_count(model, name, unit_count))
