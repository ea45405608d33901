"""The examples, and the code and commands in the docs, run as they are written."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from visnet.files import get_resource_path

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    "iris_figure.py": ([], "0.1880", ["iris.svg"]),
    "inspect_pytorch.py": (["--no-window"], "add relu from stem branch", []),
    "make_slides.py": ([], "", ["slides.pdf", "exercise.tex"]),
    "own_csv.py": ([str(get_resource_path("data/iris.csv"))], "of 30 test rows right", ["table.visnet"]),
    "train_mnist.py": (["mnist-sample", "10"], "Test accuracy on", ["digits.visnet"]),
}


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch, qapp):
    monkeypatch.chdir(tmp_path)


def read_code_blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for kind, text in fenced if kind == language]


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_example(name, monkeypatch, capsys):
    arguments, expected_output, output_files = EXAMPLES[name]
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert expected_output in capsys.readouterr().out
    assert all(Path(each).stat().st_size > 500 for each in output_files)


def test_the_python_page():
    names = {}
    exec("\n".join(read_code_blocks("docs/python.md", "python")), names)
    exec("\n".join(read_code_blocks("docs/inputs-and-outputs.md", "python")), {})
    assert names["doubled"].predict([[0, 1]]).item() == 2
    assert names["tested"].accuracy > 0.85
    assert "sepal length" in names["net"]._repr_svg_()


def test_the_command_line_page(cli):
    (commands,) = read_code_blocks("docs/command-line.md", "")
    for command in commands.splitlines():
        assert cli(*shlex.split(command)[1:])[0] == 0, command


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))]
)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text("utf-8"))
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
