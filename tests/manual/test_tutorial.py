"""Runs the tutorial cell by cell. `python -m tests.manual.test_tutorial` regenerates its images."""

import ast
import io
import re
import shlex
import tempfile
from contextlib import chdir, redirect_stdout

import jupytext
import pytest
from PIL import Image

from tests.manual.documented_output import ROOT, assert_output_matches, extract_code_blocks

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
# Each cell as (code, expected text, image path); the page shows either text or an image below the code.
CELLS = re.findall(r"```python\n(.*?)```\n\n(?:```text\n(.*?)```|!\[[^\n]*?\]\((.*?)\))", PAGE, re.DOTALL)


def run_cells(image_directory):
    """Return each cell's standard output and the final globals. Save images under `image_directory`."""
    namespace, outputs = {}, []
    for code, _, image in CELLS:
        statements = ast.parse(code).body
        image_expression = statements.pop() if image else None
        with redirect_stdout(io.StringIO()) as output:
            exec(ast.unparse(statements), namespace)
        outputs.append(output.getvalue())
        if image_expression:
            _save_quantized_png(eval(ast.unparse(image_expression), namespace), image_directory / image)
    return outputs, namespace


def _save_quantized_png(image, path):
    """Save with a 256-colour palette, which reduces the file size to a third."""
    assert "<svg" in image._repr_svg_()
    full_color_path = f"whole_{path.name}"
    (getattr(image, "savefig", None) or image.save)(full_color_path)
    path.parent.mkdir(exist_ok=True)
    Image.open(full_color_path).convert("RGB").quantize(256).save(path, optimize=True)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch, chdir(directory):
        patch.setattr(tempfile, "tempdir", str(directory))
        yield run_cells(directory)


def test_cell_output_matches_the_page(tutorial):
    for (_, expected, _), actual in zip(CELLS, tutorial[0], strict=True):
        assert_output_matches(expected, actual)


def test_figure_descriptions_match_the_results(tutorial):
    namespace = tutorial[1]
    concepts = namespace["audit"].concepts
    assert set(concepts.transfer_accuracy.nlargest(2).index) == {"travels", "legs"}
    below_chance = concepts.query("transfer_accuracy < transfer_chance")
    assert set(below_chance.index) == {"pace", "arms", "hand_height"}
    events = namespace["bench"].timeline()
    midpoints_s = range(4, 64, 8)
    activities = [events.activity[events.stop_s > time_s].iloc[0] for time_s in midpoints_s]
    assert activities == ["walk", "jumping_jack", "squat", "idle"] * 2


def test_commands_match_the_python_results(cli, tutorial):
    commands = [shlex.split(line) for line in re.findall(r"`neurosym-har (.*)` \|", PAGE)]
    view, draft, train, audit, query, predict = commands
    for command in view, audit:  # These are slow, and the cells already cover them.
        cli(*command, "--help")
    cli(*draft)
    assert cli(*train, "--json").json["accuracy"] == pytest.approx(tutorial[1]["audit"].accuracy)
    assert cli(*query, "times(2, squat)", "--json").json["answers"][0]["probability"] > 0.5
    assert [event["activity"] for event in cli(*predict, "--json").json["segments"]].count("squat") == 2


def test_jupytext_notebook_has_the_same_cells():
    cells = [cell.source for cell in jupytext.reads(PAGE, "md").cells if cell.cell_type == "code"]
    assert (
        cells
        == [code.rstrip() for code, _, _ in CELLS]
        == [block.rstrip() for block in extract_code_blocks(PAGE, "python")]
    )


if __name__ == "__main__":
    print(*run_cells(ROOT / "docs")[0], sep="\n")
