"""Extractive question answering: the spans of a passage that a model's start and end logits select."""

from typing import NamedTuple

import numpy as np

from visnet.arrays import Array, Floats
from visnet.errors import VisnetError
from visnet.model.model import Model
from visnet.model.probabilities import softmax
from visnet.ops.token_types import find_second_text

MAX_ANSWER_LENGTH = 30
"""In tokens."""


class Answer(NamedTuple):
    text: str
    start: int
    end: int
    """The position of its last token."""
    probability: float


def is_question_answerer(model: Model) -> bool:
    graph, has_flag = model.network.graph, model.encoding.answers_questions
    return has_flag and model.tokenizer is not None and graph.output_shape == (*graph.input_shape, 2)


def describe_pair_format(model: Model) -> str:
    separator = model.require_tokenizer().get_text(_get_separator(model))
    return f"Write the question, then {separator}, then the passage that holds the answer."


def rank_answers(model: Model, ids: Array, logits: Floats, count: int) -> list[Answer]:
    """By P(start) P(end), each a softmax of [time, 2] `logits` over the passage. Empty without a passage."""
    positions = np.flatnonzero(find_second_text(ids, _get_separator(model)))[:-1]
    if not len(positions):
        return []
    joint = np.outer(*(softmax(column.astype(np.float64)) for column in logits[positions].T))
    starts, ends = np.nonzero(np.tril(np.triu(np.ones(joint.shape, bool)), MAX_ANSWER_LENGTH - 1))
    order, answers = np.argsort(-joint[starts, ends], kind="stable")[:count], []
    for first, last in zip(starts[order], ends[order], strict=True):
        start, end = int(positions[first]), int(positions[last])
        text = model.require_tokenizer().backend.decode(ids[start : end + 1].astype(int).tolist(), False)
        answers.append(Answer(text, start, end, float(joint[first, last])))
    return answers


def _get_separator(model: Model) -> int:
    separator_id = model.require_tokenizer().separator_id
    if separator_id is None:
        raise VisnetError(f"The tokenizer of {model.title} has no separator for a question and its passage.")
    return separator_id
