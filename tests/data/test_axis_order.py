"""Arrays in a framework's axis order reach the right elements of the network."""

import numpy as np
import pytest
import torch

import visnet


class TwoOutputs(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x):
        y = self.conv(x)
        return {"map": y, "mean": y.flatten(2).mean(2)}


@pytest.mark.parametrize("has_two_outputs", [False, True])
@pytest.mark.parametrize(
    ("input_shape", "channel_count"),
    [
        ((3, 6, 7), 2),
        ((3, 6, 7), 3),
        ((3, 4, 4), 3),
        ((2, 6, 7), 4),
        ((4, 4, 4), 4),
        ((2, 9), 4),
        ((5, 5), 5),
    ],
)
def test_a_pytorch_module_has_no_loss_on_its_own_outputs(input_shape, channel_count, has_two_outputs):
    torch.manual_seed(0)
    conv = (torch.nn.Conv2d if len(input_shape) == 3 else torch.nn.Conv1d)(input_shape[0], channel_count, 1)
    module, x = TwoOutputs(conv) if has_two_outputs else conv, torch.randn(4, *input_shape)
    model, outputs = visnet.load(module, x), module.requires_grad_(False)(x)
    targets = {name: each.numpy() for name, each in outputs.items()} if has_two_outputs else outputs.numpy()
    label = {name: each[0] for name, each in targets.items()} if has_two_outputs else targets[0]
    assert visnet.evaluate(model, (x.numpy(), targets)).loss < 1e-9
    assert visnet.record(model, x[0].numpy(), label=label).loss < 1e-9


@pytest.mark.parametrize("shape", [(3, 6, 7), (1, 6, 7)])
def test_channels_last_arrays_that_look_channels_first_keep_their_order(shape):
    model = visnet.load(f"input {'x'.join(map(str, shape))} | conv 7 1x1")
    model = model.with_weights({"output.bias": np.ones(7)})
    x = np.random.default_rng(0).normal(size=(4, *shape))
    assert visnet.evaluate(model, (x, model.predict(x))).loss < 1e-9


def test_targets_with_swapped_axes_are_refused():
    model, x = visnet.load("input 6x7x1 | conv 2 1x1"), np.zeros((4, 6, 7, 1))
    with pytest.raises(visnet.VisnetError, match=r"output is 6x7x2, but each target is 7x6x2"):
        visnet.evaluate(model, (x, np.full((4, 7, 6, 2), 0.5)))


def test_a_mask_of_classes_trains_once_it_is_one_hot():
    conv, x, masks = torch.nn.Conv2d(3, 4, 1), torch.randn(8, 3, 6, 7), torch.randint(4, (8, 6, 7))
    model = visnet.load(conv, x)
    with pytest.raises(visnet.VisnetError, match="one-hot"):
        visnet.train(model, (x, masks))
    data = x, torch.nn.functional.one_hot(masks).permute(0, 3, 1, 2)
    trained = visnet.train(model, data, steps=1, learning_rate=1e-9, loss="cross-entropy")
    expected = torch.nn.functional.cross_entropy(conv(x), masks, reduction="sum").item() / len(x)
    assert visnet.evaluate(trained, data).loss == pytest.approx(expected, rel=1e-4)
