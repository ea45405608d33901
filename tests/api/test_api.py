import numpy as np
import pytest
import torch
from PySide6.QtWidgets import QMainWindow

import visnet

IRIS_SAMPLE = [6.9, 3.1, 4.6, 1.3]


def test_every_public_name_loads_and_is_documented():
    assert {"load", "show", "train", "explain"} <= set(visnet.__all__)
    for name in visnet.__all__:
        assert getattr(visnet, name).__doc__


def test_build_takes_weights_and_names():
    net = visnet.build(
        "input 2 | dense 2 relu | dense 1",
        {"hidden.weight": [[1, 1], [1, 1]], "hidden.bias": [0, -1], "output.weight": [[1], [-2]]},
        features=["a", "b"],
    )
    assert net.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == [0, 1, 1, 0]
    assert net.feature_names == ("a", "b") and not net.untrained
    assert visnet.load(net.architecture).untrained


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: visnet.build("input 2 | dense 1", {"hidden.bias": [0]}), "output.weight, output.bias"),
        (lambda: visnet.build("input 2 | dense 1", {"output.bias": [0, 1]}), "needs"),
        (lambda: visnet.build("input 2 | dense 1", features=["a"]), "1 names for 2 inputs"),
        (lambda: visnet.train("iris", "iris", lr=0.1), "learning_rate"),
        (lambda: visnet.train("iris", "iris", optimizer="adagrad"), "adam"),
        (lambda: visnet.train("iris", [1, 2, 3]), r"\(inputs, targets\)"),
        (lambda: visnet.load(object()), "cannot show"),
        (lambda: visnet.explain("iris", [IRIS_SAMPLE, IRIS_SAMPLE]), "2 samples"),
        (lambda: visnet.explain("iris", learning_rate=0.1), "Add a label"),
        (lambda: visnet.record("input 2 | dense 1"), "Give it an input"),
    ],
)
def test_invalid_arguments_raise_a_specific_error(call, message):
    with pytest.raises(visnet.VisnetError, match=message):
        call()


def test_a_built_network_learns_from_arrays_far_from_zero():
    random = np.random.default_rng(0)
    inputs = random.normal(5000, 300, (400, 2))
    labels = np.where(inputs[:, 0] > inputs[:, 1], "first", "second")
    net = visnet.train("input 2 | dense 2 softmax", (inputs, labels), learning_rate=0.05, steps=500)
    assert net.class_names == ("first", "second")
    evaluation = visnet.evaluate(net, (inputs, labels))
    assert len(evaluation.samples) == 400 and evaluation.accuracy > 0.95


def test_the_callback_receives_the_run_and_can_stop_it():
    calls = []

    def on_step(run):
        calls.append((run.step, run.latest("training loss")))
        if run.step == 300:
            run.stop()

    net = visnet.train("iris", "iris", fresh=True, callback=on_step, every=100)
    assert [step for step, _ in calls] == [100, 200, 300] and net.state.step == 300
    assert calls[-1][1] < np.log(3)


def test_training_resumes_exactly_from_a_saved_file(tmp_path):
    uninterrupted = visnet.train(None, "circle", steps=200)
    visnet.save(visnet.train(None, "circle", steps=100), tmp_path / "half.visnet")
    resumed = visnet.train(tmp_path / "half.visnet", "circle", steps=100)
    for name, array in uninterrupted.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], array)


def test_record_and_attribute_agree_with_the_live_module():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    sample = torch.randn(1, 3, requires_grad=True)
    net = visnet.load(module, sample.detach())
    output = module(sample)
    (saliency,) = torch.autograd.grad(output.max(), sample, retain_graph=True)
    np.testing.assert_allclose(visnet.attribute(net).saliency, saliency[0], atol=1e-6)
    loss = torch.nn.functional.cross_entropy(output, torch.tensor([1]))
    loss.backward()
    recording = visnet.record(net, label=1, loss="cross-entropy")
    assert recording.loss == pytest.approx(loss.item(), abs=1e-6)
    first = next(tensors for tensors in recording.gradients.weights.values() if tensors)
    np.testing.assert_allclose(first["weight"], module[0].weight.grad.T, atol=1e-6)


def test_explain_prints_what_the_command_prints(cli):
    result = visnet.explain("iris", IRIS_SAMPLE, "hidden[0]", label="versicolor")
    _, stdout, _ = cli("explain", "iris", "--input", "6.9,3.1,4.6,1.3", "--node", "hidden[0]", "--label", 1)
    assert "0.1880" in str(result) and stdout.strip() == str(result)


def test_show_takes_a_live_module_with_branches(qtbot, wait_until_idle):
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.head = torch.nn.Conv2d(2, 2, 3, padding=1), torch.nn.Linear(40, 3)

        def forward(self, x):
            return self.head((x + self.inner(x).relu()).flatten(1))

    module, example = Residual(), torch.randn(1, 2, 4, 5)
    window = visnet.show(module, example, block=False)
    qtbot.addWidget(window)
    wait_until_idle(window)
    assert isinstance(window, QMainWindow)
    displayed = window.workspace.recording.value.after[window.model.network.graph.output.name]
    np.testing.assert_allclose(displayed, module(example)[0].detach(), atol=1e-5)
