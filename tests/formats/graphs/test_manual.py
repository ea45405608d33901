"""The manual lists exactly what the code translates."""

import re
from pathlib import Path

import pytest

from visnet.data.readers.hdf5 import MAX_ENTRY_COUNT
from visnet.formats.keras import translate
from visnet.formats.keras.load import MAX_JSON_BYTES
from visnet.formats.onnx.constants import CONSTANT_EVALUATORS
from visnet.formats.onnx.file import BASE_FOLDING_BUDGET, MAX_NODE_COUNT
from visnet.formats.onnx.translate import TRANSLATORS
from visnet.formats.save import FORMATS
from visnet.formats.torch import functions
from visnet.model.graph import MAX_LAYER_COUNT, MAX_PARAMETER_COUNT, MAX_SAMPLE_VALUES

PAGE = (Path(__file__).parents[3] / "docs" / "formats-graphs.md").read_text(encoding="utf-8")


def read_column(heading, position):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return " ".join(line.split("|")[position] for line in section.splitlines() if line.startswith("|"))


@pytest.mark.parametrize(
    ("heading", "position", "names"),
    [
        ("ONNX ops", 2, {*TRANSLATORS, *CONSTANT_EVALUATORS, "QuantizeLinear"}),
        ("Keras layers", 2, {*translate.TRANSLATORS, *translate.OPERATIONS}),
        ("PyTorch functions", 2, {*functions.TRANSLATORS, *functions.RESHAPES}),
        ("Writing", 1, set(FORMATS)),
    ],
)
def test_tables(heading, position, names):
    assert set(re.findall("`(.+?)`", read_column(heading, position))) == names


def test_limits():
    limits = (
        MAX_PARAMETER_COUNT,
        MAX_LAYER_COUNT,
        MAX_SAMPLE_VALUES,
        MAX_NODE_COUNT,
        BASE_FOLDING_BUDGET,
        MAX_ENTRY_COUNT,
        MAX_JSON_BYTES,
    )
    assert re.findall(r"\d+(?:,000)+", read_column("Safety and limits", 2)) == [
        f"{each:,}" for each in limits
    ]
