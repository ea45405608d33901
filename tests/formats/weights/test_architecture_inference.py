import re
import shlex

import numpy as np
import pytest
import torch
from torch import nn

import visnet
from tests.formats.weights.samples import (
    ARCH,
    assert_same_predictions,
    create_small_cnn,
    randomize_statistics,
)
from visnet.data.open import open_data
from visnet.formats.inference.search import rank_architectures
from visnet.formats.inference.templates import propose_architecture
from visnet.formats.open import MissingArchitectureError
from visnet.formats.readers import read_model_file


def test_without_an_architecture_the_command_line_proposes_one_and_does_not_predict(tmp_path, cli):
    torch.save(nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 3)).state_dict(), tmp_path / "net.pt")
    command = "predict", tmp_path / "net.pt", "--input", "1,2,3,4"
    code, printed, message = cli(*command)
    assert (code != 0, printed) == (True, "")
    assert "Guessed: activations (relu)" in message
    pasted = shlex.split(next(line for line in message.splitlines() if "--arch" in line))
    assert pasted == ["--arch", "input 4 | dense 7 relu | dense 3"]
    assert cli(*command, *pasted)[0] == 0


@pytest.mark.parametrize(("heads", "latent_size"), [(("fc21", "fc22"), 2), (("fc_mu", "fc_logvar"), 8)])
def test_parallel_heads_are_not_chained(heads, latent_size, tmp_path):
    sizes = {
        "fc1": (16, 8),
        **dict.fromkeys(heads, (8, latent_size)),
        "fc3": (latent_size, 8),
        "fc4": (8, 16),
    }
    module = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    torch.save(module.state_dict(), tmp_path / "vae.pt")
    with pytest.raises(MissingArchitectureError, match=f"{heads[1]}.* look like parallel branches"):
        visnet.load(tmp_path / "vae.pt")


def test_tensors_are_listed_if_no_architecture_is_inferred(tmp_path):
    torch.save(nn.Conv3d(3, 5, 2).state_dict(), tmp_path / "net.pt")
    with pytest.raises(MissingArchitectureError, match="weight  5x3x2x2x2"):
        visnet.load(tmp_path / "net.pt")


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        (
            "input 8x8x3 | conv 4 3x3 | batchnorm | maxpool 2 | flatten | dense 6 | dense 5",
            "36 inputs.*64 inputs",
        ),
        (
            "input 8x8x3 | conv 4 3x3 same | maxpool 2 | flatten | dense 6 | dense 5",
            "No layer uses 1.weight",
        ),
    ],
)
def test_a_mismatched_architecture_reports_the_layer(tmp_path, arch, message):
    torch.save(create_small_cnn().state_dict(), tmp_path / "net.pt")
    with pytest.raises(visnet.VisnetError, match=message):
        visnet.load(tmp_path / "net.pt", arch=arch)


def get_suggested_directive(path, arch):
    """The directive at the end of the error message."""
    with pytest.raises(visnet.VisnetError) as caught:
        visnet.load(path, arch=arch)
    return str(caught.value).rpartition(": ")[2]


def test_a_layer_that_the_network_never_calls_can_be_left_unused(tmp_path):
    torch.save(
        {"spare.weight": torch.ones(9, 2), **create_small_cnn().state_dict()}, path := tmp_path / "net.pt"
    )
    for directive in (get_suggested_directive(path, ARCH), "unused spare"):
        assert_same_predictions(create_small_cnn(), path, f"{ARCH} | {directive}")
    with pytest.raises(visnet.VisnetError, match="no tensor spar "):
        visnet.load(path, arch=f"{ARCH} | unused spar")


def test_two_networks_with_one_architecture_require_a_directive(tmp_path):
    state = create_small_cnn().state_dict()
    stale = {name: 0 * each for name, each in state.items()}
    torch.save({"target": stale, "policy": state}, path := tmp_path / "net.pt")
    assert_same_predictions(create_small_cnn(), path, f"{ARCH} | {get_suggested_directive(path, ARCH)}")
    assert "which network is meant (unused policy)" in propose_architecture(read_model_file(path)).guesses


@pytest.mark.parametrize("shape", [(), (3, 1, 1), (1, 3, 1, 1)])
def test_a_stored_mean_and_std_are_not_ignored(tmp_path, shape):
    net, (mean, std) = create_small_cnn(), torch.rand(2, *shape) + 0.5
    torch.save({"mean": mean, "std": std, **net.state_dict()}, path := tmp_path / "net.pt")
    assert get_suggested_directive(path, ARCH) == "unused mean std"
    assert "x3 | rescale | conv" in propose_architecture(read_model_file(path)).to_text()
    net.register_forward_pre_hook(lambda _, inputs: (inputs[0] - mean) / std)
    assert_same_predictions(net, path, ARCH.replace("| conv", "| rescale | conv"))


def create_vgg_layers():
    layers = []
    for depth, filters, pools in [(3, 2, 0), (2, 2, 1), (2, 4, 1), (4, 4, 0), (4, 4, 1)]:
        layers += [nn.Conv2d(depth, filters, 3, padding=1), nn.ReLU(), *[nn.MaxPool2d(2)] * pools]
    return [*layers, nn.Flatten(), nn.Linear(64, 3)]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (create_vgg_layers, (3, 32, 32)),
        (lambda: [nn.BatchNorm1d(4), nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)], (4,)),
    ],
)
def test_sequential_indices_determine_pools_and_norms(tmp_path, layers, shape):
    torch.manual_seed(0)
    module = randomize_statistics(nn.Sequential(*layers()))
    torch.save(module.state_dict(), path := tmp_path / "net.pt")
    assert_same_predictions(module, path, propose_architecture(read_model_file(path)).to_text(), shape)


def test_guesses_stay_marked_until_they_are_edited(tmp_path):
    np.savez(tmp_path / "net.npz", W1=np.ones((4, 7)), W2=np.ones((7, 3)))
    proposal = propose_architecture(read_model_file(tmp_path / "net.npz"))
    text = proposal.to_text("\n").replace("relu", "tanh")
    assert [(text[span], topic) for span, topic in proposal.find_guess_spans(text)] == [
        ("softmax", "activations")
    ]


class BasicBlock(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = (
            nn.Conv2d(width, width, 3, 1, 1, groups=stride, bias=False),
            nn.BatchNorm2d(width),
        )
        projection = [nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*projection * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4)
        self.layer1 = nn.Sequential(BasicBlock(4, 4, 1), BasicBlock(4, 4, 1))
        self.layer2 = nn.Sequential(BasicBlock(4, 8, 2), BasicBlock(8, 8, 1))
        self.fc = nn.Linear(8, 5)

    def forward(self, x):
        return self.fc(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())).mean((2, 3)))


def to_hugging_face_name(name):
    for pattern, replacement in [
        (r"^(conv|bn)1", r"embedder.embedder.\1"),
        (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
        (r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}"),
        ("downsample.0", "shortcut.conv"),
        ("downsample.1", "shortcut.bn"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name.replace("conv", "convolution").replace("bn", "normalization")


@pytest.mark.parametrize("naming", [str, to_hugging_face_name])
def test_a_resnets_shortcuts_are_proposed_from_its_names(tmp_path, naming):
    torch.manual_seed(0)
    module = randomize_statistics(ResNet())
    torch.save(
        {naming(name): each for name, each in module.state_dict().items()}, path := tmp_path / "net.pt"
    )
    assert_same_predictions(module, path, propose_architecture(read_model_file(path)).to_text(), (3, 32, 32))


def train_module(module, inputs, targets, steps, learning_rate, smoothing=0):
    optimizer = torch.optim.Adam(module.parameters(), learning_rate)
    loss = nn.CrossEntropyLoss(label_smoothing=smoothing)
    for _ in range(steps):
        rows = torch.randint(len(inputs), (64,))
        optimizer.zero_grad()
        loss(module(inputs[rows]), torch.tensor(targets).long()[rows]).backward()
        optimizer.step()
    return module


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def test_ranking_finds_uncommon_options(tmp_path, cli):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = open_data("mnist-sample").train
    inputs = torch.tensor(digits.inputs).permute(0, 3, 1, 2) / 127.5 - 1
    module = nn.Sequential(nn.Conv2d(1, 4, 5), nn.Tanh(), nn.AvgPool2d(2), ChannelsLast(), nn.Linear(576, 10))
    torch.save(train_module(module, inputs, digits.targets, 200, 0.01).state_dict(), tmp_path / "net.pt")
    _, printed, _ = cli(
        "rank", tmp_path / "net.pt", "--data", "mnist-sample", "--out", tmp_path / "best.visnet"
    )
    assert '--arch "input 28x28x1 | conv 4 5x5 valid tanh | avgpool 2 | reshape 576 | dense 10"' in printed
    assert "maxpool 2 for avgpool 2" in printed
    outputs = visnet.load(tmp_path / "best.visnet").predict(digits.inputs[:5])
    np.testing.assert_allclose(outputs, module(inputs[:5]).detach(), atol=1e-4)


def get_evaluation_messages(layers, path, cli, normalize, *training):
    digits = open_data("mnist-sample").train
    inputs = normalize(torch.tensor(digits.inputs).permute(0, 3, 1, 2) / 255)
    torch.save(train_module(nn.Sequential(*layers), inputs, digits.targets, *training), path)
    return cli("evaluate", path, "--data", "mnist-sample")[2]


def test_a_wrong_normalization_is_detected_from_the_loss(tmp_path, cli):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(576, 10)
    messages = get_evaluation_messages(
        layers, tmp_path / "net.pt", cli, lambda x: (x - 0.1307) / 0.3081, 200, 0.01
    )
    assert "receives (x − 33.33) / 78.57" in messages


def test_an_underconfident_network_keeps_its_normalization(tmp_path, cli):
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)
    assert "receives x / 255" in get_evaluation_messages(
        layers, tmp_path / "net.pt", cli, lambda x: x, 700, 0.003, 0.2
    )


def test_ranking_reports_chance_level_results(tmp_path):
    np.savez(tmp_path / "net.npz", W1=np.zeros((4, 7)), W2=np.zeros((7, 3)))
    assert (
        "None is better than chance"
        in rank_architectures(read_model_file(tmp_path / "net.npz"), open_data("iris")).summary
    )
