import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
collect_ignore = ["format1"]  # its script runs under the release that wrote that format


def pytest_configure(config):
    """Compiling takes most of the time, so all processes of a test run share what they compile."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder.name}/jax"
        os.environ["MFNAS_CACHE"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["PYTHONWARNINGS"] = "ignore:Error reading persistent"  # while another writes
        # PyTorch's and NumPy's idle threads spin, on cores that the other tests' processes need.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    tiers = tomllib.loads((ROOT / "tests" / "tiers.toml").read_text())
    for item in items:
        for marker, patterns in tiers.items():
            if re.search("|".join(patterns), item.nodeid):
                item.add_marker("slow")
                item.add_marker(marker)


@pytest.fixture
def shared():
    """Real tables and images that are too large, or not ours, to commit."""
    folder = Path(os.environ.get("MFNAS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the real test data; see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def stripes():
    """Synthetic images that any network can learn: the class is the direction of the stripes."""

    def make(count, side=12, channels=3):
        generator = np.random.default_rng(count)
        labels, wave = np.arange(count) % 2, np.arange(side) // 2 % 2
        pattern = np.where(labels[:, None, None], wave[:, None], wave)[..., None]
        noise = generator.integers(100, size=(count, side, side, channels))
        return (150 * pattern + noise).astype(np.uint8), labels

    return make


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MFNAS_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def unoptimised():
    """For programs that run only briefly, where LLVM's optimisations take half of a test's time."""
    import jax  # not before `pytest_configure`, since it reads the environment once

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def refused(capsys):
    """Run a command's `main`, require one line of error and a non-zero status, return the line."""

    def run(main, *argv):
        capsys.readouterr()
        assert main([str(word) for word in argv]) != 0
        out, err = capsys.readouterr()
        assert out == ""
        (line,) = err.splitlines()
        assert line.startswith("error: ")
        return line

    return run


@pytest.fixture
def python():
    """Run a fresh interpreter and return what it printed."""

    def run(*argv, **env):
        done = subprocess.run(
            [sys.executable, *map(str, argv)], capture_output=True, text=True, env=os.environ | env
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
