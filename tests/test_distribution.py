"""What ships beside the code: the documentation's examples, the configurations and the wheel."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from mfnas_jax.__main__ import COMMANDS
from mfnas_jax.comparison.config import CompareConfig
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.settings import load_settings
from mfnas_jax.training.final import TrainConfig

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.slow
def test_the_documented_examples_run(python):
    export = "from mfnas_jax.export import main; main(['model', '--out', 'runs/model/export'])"
    blocks = [*python_blocks("README.md"), *python_blocks("docs/python.md"), export]
    assert "(4, 6) (4, 2, 14, 8)" in python(
        "-c", "\n".join(blocks + python_blocks("docs/commands.md"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), (
        "commit notebooks without output"
    )
    nbclient.execute(notebook, timeout=600)
    nbformat.write(notebook, path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2


def test_the_notebooks_first_cell_installs_from_wherever_the_user_says(python):
    (setup,) = {nbformat.read(path, 4).cells[0].source for path in NOTEBOOKS}
    as_on_colab = (
        "import builtins, importlib.util, subprocess, sys\n"
        "importlib.util.find_spec = lambda name: None\n"
        "builtins.input = lambda prompt: sys.argv[1]\n"
        "subprocess.run = lambda words, check: print(*words)\n"
    )
    url = "https://example.org/mfnas-jax"
    assert f"install --quiet git+{url} " in python("-c", as_on_colab + setup, url)
    assert f"install --quiet {ROOT} " in python("-c", as_on_colab + setup, ROOT)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
def test_a_configuration_suits_the_command_in_its_header(path):
    command, named = re.search(r"mfnas_jax\.(\w+) --config (\S+)", path.read_text()).groups()
    kind = {"search": SearchConfig, "train": TrainConfig, "compare": CompareConfig}[command]
    assert ROOT / named == path
    assert load_settings(kind, {"config": path}) != kind()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, python):
    assert f"usage: mfnas {command}" in python("-m", "mfnas_jax", command, "--help")


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(python, tmp_path):
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", "site", ROOT]
    python(*install)
    script = "import mfnas_jax.search as s; print(s.__file__); s.main([])"
    output = python("-c", script, PYTHONPATH=str(tmp_path / "site"))
    assert str(tmp_path / "site") in output and "Best cell" in output
