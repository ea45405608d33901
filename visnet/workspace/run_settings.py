"""The settings of a run as text, for the comparison table and for legends."""

from typing import NamedTuple

from visnet.data.builtin.synthetic import get_synthetic_options
from visnet.data.dataset import Dataset
from visnet.model.model import Model
from visnet.ops import Dropout, Features


class RunSetting(NamedTuple):
    value: str
    template: str = "{}"
    """Turns the value into a phrase that needs no title."""

    @property
    def phrase(self) -> str:
        return self.template.format(self.value)


def describe_model_settings(model: Model) -> dict[str, RunSetting]:
    """By title."""
    recipe, graph = model.recipe, model.network.graph
    hidden = [layer for layer in graph.layers[1:-1] if graph.weight_shapes[layer.name]]
    sizes = "-".join(str(graph.shapes[layer.name][-1]) for layer in hidden)
    features = ", ".join(
        term.format_label(graph.shapes[layer.inputs[0]][0])
        for layer in graph
        if isinstance(layer.op, Features)
        for term in layer.op.terms
    )
    dropout = "/".join(f"{layer.op.rate:g}" for layer in graph if isinstance(layer.op, Dropout))
    decay, clip = recipe.weight_decay, recipe.clip
    return {
        "Data": RunSetting(model.data_name or "other data"),
        "Features": RunSetting(features or "raw inputs"),
        "Hidden units": RunSetting(sizes or "none", "hidden {}"),
        "Activation": RunSetting(
            "/".join(dict.fromkeys(each.activation.name for each in hidden)) or "linear"
        ),
        "Dropout": RunSetting(dropout, "dropout {}") if dropout else RunSetting("no", "{} dropout"),
        "Optimizer": RunSetting(recipe.optimizer),
        "Learning rate": RunSetting(f"{recipe.learning_rate:g}", "rate {}"),
        "Batch size": RunSetting(str(recipe.batch), "batch size {}"),
        "Loss": RunSetting(recipe.loss) if recipe.loss else RunSetting("automatic", "{} loss"),
        "L1": RunSetting(f"{recipe.l1:g}", "L1 {}"),
        "L2": RunSetting(f"{recipe.l2:g}", "L2 {}"),
        "Momentum": RunSetting(f"{recipe.momentum:g}", "momentum {}"),
        "Initializer": RunSetting(recipe.initialiser, "{} weights"),
        "Initial scale": RunSetting(f"{recipe.init_scale:g}", "initial scale {}"),
        "Betas": RunSetting("{:g}, {:g}".format(*recipe.betas), "betas {}"),
        "RMSProp α": RunSetting(f"{recipe.rms_decay:g}", "α {}"),
        "Weight decay": RunSetting("default", "{} decay")
        if decay is None
        else RunSetting(f"{decay:g}", "decay {}"),
        "Clipping": RunSetting(f"{clip:g}", "clipped at {}") if clip else RunSetting("unclipped"),
        "Schedule": RunSetting(recipe.schedule, "{} rate"),
        "Warm-up": RunSetting(str(recipe.warmup), "warm-up {}"),
        "Classes": RunSetting("weighted" if recipe.class_weights else "unweighted", "{} classes"),
        "Augmentation": RunSetting(" + ".join(recipe.augment) or "no augmentation"),
        "Seed": RunSetting(str(recipe.seed), "seed {}"),
    }


def describe_data_settings(dataset: Dataset | None) -> dict[str, str]:
    """By title."""
    if dataset is None:
        return {"Data": "one sample"}
    settings = {"Data": dataset.title, "Training samples": f"{len(dataset.train):,}"}
    if options := get_synthetic_options(dataset):
        settings |= {"Noise": f"{options.noise:.0%}", "Test split": f"{options.get_test_fraction():.0%}"}
    return settings
