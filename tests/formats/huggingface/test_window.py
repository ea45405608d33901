"""Model directories in the window."""

import numpy as np
import pytest
import torch
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QInputDialog, QLineEdit

import visnet
from tests.data.test_window import drop_file
from tests.formats.huggingface.directories import BERT_VOCABULARY, save_model, write_word_pieces
from tests.formats.huggingface.test_download import hub  # noqa: F401 - A fixture.
from visnet.gui.inputs.panel import InputPanel


@pytest.mark.parametrize("dropped_name", ["", "vocab.txt"])
def test_dropped_masked_word_model_fills_its_mask(tmp_path, open_window, wait_until_idle, dropped_name):
    module = save_model(tmp_path, "BertForMaskedLM", vocab_size=len(BERT_VOCABULARY))
    write_word_pieces(tmp_path)
    window = open_window()
    drop_file(window, tmp_path / dropped_name)
    wait_until_idle(window)
    editor, ids = window.findChild(InputPanel).editor, window.workspace.sample.value.values.astype(int)
    assert editor.text.toPlainText() == "the capital of france is [MASK]."
    expected = module(torch.tensor(ids[None])).logits[0, 6].softmax(0)
    assert editor.next_tokens.ranking[0].probability == pytest.approx(expected.max().item(), rel=1e-4)
    QTest.mouseClick(editor.next_tokens, Qt.MouseButton.LeftButton, pos=QPoint(60, 5))
    wait_until_idle(window)
    assert window.workspace.sample.value.values[6] == expected.argmax().item()


def test_model_opens_by_its_name_on_the_hub(hub, open_window, wait_until_idle):  # noqa: F811 - A fixture.
    window = open_window()
    window.bound_actions["Open from Hugging Face…"].trigger()
    field = window.findChild(QInputDialog).findChild(QLineEdit)
    QTest.keyClicks(field, "owner/tiny")
    QTest.keyClick(field, Qt.Key.Key_Return)
    wait_until_idle(window)
    assert window.windowTitle().startswith("tiny")
    assert window.findChild(InputPanel).editor.tokens.list_tokens()[0][1] == "[CLS]"


def test_token_classifier_tags_its_tokens(tmp_path, open_window):
    module = save_model(tmp_path, "BertForTokenClassification", id2label={0: "A", 1: "B", 2: "C"})
    write_word_pieces(tmp_path)
    window = open_window(tmp_path)
    ids = window.workspace.sample.value.values.astype(int)
    classes = module(torch.tensor(ids[None])).logits[0].argmax(1)
    labels = [label for _, label, _ in window.findChild(InputPanel).editor.tokens.list_tokens()]
    assert labels[0] == "[CLS]"
    assert [label.partition(" · ")[2] for label in labels[1:-1]] == ["ABC"[index] for index in classes[1:-1]]


def test_model_of_photos_opens_on_a_photo_and_takes_imagenet_names(open_window, wait_until_idle):
    model = visnet.load("input 96x96x3 | globalavgpool | dense 1000 softmax", normalize="unit")
    window = open_window(model)
    assert np.ptp(window.workspace.sample.value.values) > 200
    window.workspace.notification.value.action[1]()
    wait_until_idle(window)
    card, names = window.findChild(InputPanel).prediction, window.workspace.model.value.class_names
    order = np.argsort(-model.predict(window.workspace.sample.value.values)[0])
    assert names[967] == "espresso"
    assert [card.summary.prediction, *(each.name for each in card.runners_up)] == [
        names[i] for i in order[:5]
    ]


def test_question_keeps_its_separator_while_it_is_edited(tmp_path, open_window, wait_until_idle):
    save_model(tmp_path, "BertForQuestionAnswering")
    write_word_pieces(tmp_path)
    window = open_window(tmp_path)
    panel, ids = window.findChild(InputPanel), window.workspace.sample.value.values.tolist()
    panel.editor.text.moveCursor(QTextCursor.MoveOperation.End)
    QTest.keyClicks(panel.editor.text, " film")
    wait_until_idle(window)
    assert window.workspace.sample.value.values.tolist() == [
        *ids[:-1],
        BERT_VOCABULARY.index("film"),
        ids[-1],
    ]
    assert panel.prediction.summary.caption == "Answer"
    assert panel.prediction.summary.prediction in panel.editor.text.toPlainText().partition("[SEP]")[2]
