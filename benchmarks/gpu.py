"""Check and time everything on one NVIDIA card, beside PyTorch. `--small` is a trial run for a CPU.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --parts step learning --data cifar10_subset.npz

search    a DARTS search from an empty cache, beside the same trainings in PyTorch
step      the training step, beside eager PyTorch and its CUDA graphs
learning  whole trainings on the tuned and on the plain path
commands  each command, which must end well and stay on the tuned path

Images are synthetic unless `--data` names a .npz file of 32 x 32 ones. It ends with status 1 if a
command fails, or if the tuned path learns worse than the plain one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import BEST_NB201, machine, median_seconds, random_genotypes
from training_speed import our_step, pytorch_step

import mfnas_jax as mf
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.training.recipes import RECIPES

PAPER_STEPS = 2890 * 313  # its epochs, of 30,000 images at batch 96
ACCURACY_SLACK = 0.05  # two trainings on a GPU differ even with one seed
TINY = ["--cells", 3, "--channels", 8, "--batch-size", 32]


def synthetic(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten faint textures in noise, each the same in a mirror and moved at random."""
    tiles, generator = (
        np.random.default_rng(0).normal(size=(10, 4, 4, 3)),
        np.random.default_rng(seed),
    )
    textures, labels = np.tile(tiles + tiles[:, :, ::-1], (1, 8, 8, 1)), np.arange(count) % 10
    moved = [np.roll(textures[label], generator.integers(4, size=2), (0, 1)) for label in labels]
    pixels = 128 + 5 * np.array(moved) + 40 * generator.normal(size=(count, 32, 32, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


def mfnas(*words, **variables) -> str:
    """Run a command, and return what went wrong, if anything."""
    command = [sys.executable, "-m", "mfnas_jax", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    lines = done.stderr.splitlines()
    alarms = [line for line in lines if "failed" in line or "fresh worker" in line]
    return "\n".join(lines[-12:] or ["no output"] if done.returncode else alarms[:1])


def apart(job, *arguments):
    """Run one of this file's functions in a process of its own, which has the card to itself."""
    command = [
        sys.executable,
        __file__,
        *sys.argv[1:],
        "--job",
        json.dumps([job.__name__, arguments]),
    ]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def pytorch_trials(args, cells: list[str], epochs: int) -> dict[str, list[float]]:
    """The seconds of each, on as many images as a search has. They are not augmented."""
    import pytorch_reference as reference

    data = np.load(args.images)
    cut, times = int(0.6 * len(data["train_y"])), {"graphs": [], "eager": []}
    parts = [(data["train_x"][rows], data["train_y"][rows]) for rows in (np.s_[:cut], np.s_[cut:])]
    skeleton = Skeleton(5, 4) if args.small else Skeleton(8)
    for mode, chosen, length in (("graphs", cells, epochs), ("eager", cells[:1], 1)):
        for cell in map(mf.parse_genotype, chosen):
            start, saved = time.perf_counter(), Path(args.scratch, "saved.pt")
            reference.trial(cell, skeleton, RECIPES["search"], *parts, length, saved, mode)
            times[mode].append(time.perf_counter() - start)
    return times


def search(args) -> bool:
    epochs, trials = (1, 2) if args.small else (10, args.trials)
    size = ["--cells", 5, "--channels", 4] if args.small else []
    start, out = time.perf_counter(), Path(args.scratch, "search")
    settings = ["--epochs", epochs, "--budget", trials, "--seed", args.seed, "--out", out, *size]
    if problem := mfnas("search", "--space", "darts", "--data", args.images, *settings):
        print(f"search: {problem}")
        return False
    ours, found = time.perf_counter() - start, mf.load_result(out).trials
    print(
        f"A DARTS search of {trials} trials at {epochs} epochs: {ours:.0f} s from an empty cache; "
        f"the first ended at {found[0].elapsed:.0f} s, and the median one took "
        f"{np.median([trial.seconds for trial in found]):.1f} s"
    )
    start, sample = (
        time.perf_counter(),
        [str(t.genotype) for t in found[:: max(trials // 6, 1)][:6]],
    )
    times = apart(pytorch_trials, sample, epochs)
    later = times["graphs"][1:]  # the first also sets cuDNN up
    setting_up = time.perf_counter() - start - sum(later) - sum(times["eager"]) - np.mean(later)
    for how, each in (
        (f"graphs, from {len(later)} of its cells", np.mean(later)),
        ("eager, from one epoch of one", epochs * times["eager"][0]),
    ):
        theirs = setting_up + trials * each
        print(f"  PyTorch's {how}: {each:.1f} s a trial, so {theirs:.0f} s ({theirs / ours:.2f}x)")
    return True


def step_cases(args) -> dict[str, tuple]:
    if args.small:
        return {"darts random": (str(random_genotypes("darts", 1, args.seed)[0]), 5, 4, "search")}
    cases = {"nb201 best": (BEST_NB201, 17, 16, "nb201"), "darts_v2": ("darts_v2", 8, 16, "search")}
    for space, count, cells, recipe in (("nb201", 2, 17, "nb201"), ("darts", 3, 8, "search")):
        for number, genotype in enumerate(random_genotypes(space, count, args.seed), 1):
            cases[f"{space} random {number}"] = str(genotype), cells, 16, recipe
    return {**cases, "darts_v2 20 x 36": ("darts_v2", 20, 36, "cifar")}


def step_times(args, cases: list[list], modes: list[str]) -> dict[str, list[float]]:
    """Milliseconds for each case, by mode."""

    def timed(mode, case):
        genotype, cells, channels, name = case
        recipe = replace(RECIPES[name], batch_size=8) if args.small else RECIPES[name]
        images, labels = synthetic(recipe.batch_size, 0)
        skeleton = Skeleton(cells, channels, auxiliary=recipe.auxiliary > 0)
        parts = mf.parse_genotype(genotype), skeleton, recipe, images, labels.astype(np.int32)
        run = our_step(*parts) if mode == "ours" else pytorch_step(*parts, mode)
        steps = 2 if args.small or mode == "eager" else 20
        milliseconds = 1000 * median_seconds(lambda: run(steps)) / steps
        print(f"  {mode}, {cells} cells: {milliseconds:.2f} ms", file=sys.stderr)
        return milliseconds

    return {mode: [timed(mode, case) for case in cases] for mode in modes}


def step(args) -> bool:
    cases = apart(step_cases)
    times = apart(step_times, list(cases.values()), ["ours"])
    times |= apart(step_times, list(cases.values()), ["eager", "graphs"])
    print(f"{'Milliseconds a step':<22}    ours   eager  graphs  graphs / ours")
    for name, ours, eager, graphs in zip(cases, *times.values(), strict=True):
        print(f"  {name:<20}{ours:8.2f}{eager:8.1f}{graphs:8.2f}{graphs / ours:8.2f}")
    drawn = [ms for name, ms in zip(cases, times["ours"], strict=True) if "darts random" in name]
    print(f"  The steps of the paper's DARTS search: {PAPER_STEPS * np.mean(drawn) / 6e4:.0f} min")
    return True


def learns_alike(tuned, plain) -> bool:
    chance = 1 / len(plain.class_names)
    return tuned.test_accuracy > max(plain.test_accuracy - ACCURACY_SLACK, 1.5 * chance)


def learning(args) -> bool:
    size = (
        [*TINY, "--epochs", 2] if args.small else ["--cells", 5, "--channels", 16, "--epochs", 30]
    )

    def train(case):
        (genotype, recipe), plain = case
        out = Path(args.scratch, f"{recipe}{plain}")
        settings = ["--recipe", recipe, "--data", args.images, "--out", out, *size]
        problem = mfnas("train", "--genotype", genotype, *settings, MFNAS_PLAIN=plain)
        return problem or mf.load_model(out)

    cells, good = [("resnet", "nb201"), ("mfnas", "search")][: 1 if args.small else 2], True
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(train, [(cell, plain) for cell in cells for plain in ("", "1")]))
    for (name, _), tuned, plain in zip(cells, models[::2], models[1::2], strict=True):
        if problems := [model for model in (tuned, plain) if isinstance(model, str)]:
            print(f"Training {name}: {problems[0]}")
        else:
            print(
                f"Training {name}, tuned and plain: test accuracy {tuned.test_accuracy:.1%} and "
                f"{plain.test_accuracy:.1%}, last loss {tuned.losses[-1]:.3f} and "
                f"{plain.losses[-1]:.3f}"
            )
        if problems or not args.small:  # a trial run is too short to learn
            good &= not problems and learns_alike(tuned, plain)
    return good


def commands(args) -> bool:
    from PIL import Image

    folder, (x, y) = Path(args.scratch), synthetic(200, 2)
    np.savez(folder / "few.npz", x=x, y=y)
    Image.fromarray(x[0]).save(folder / "one.png")
    few, model = ["--data", folder / "few.npz", *TINY], folder / "model"
    searches = {
        "table": [],
        "workers": [*few, "--candidates", 4, 3, "--epochs", 1, 2, "--workers", 2],
        "enas": [*few, "--strategy", "enas", "--epochs", 2, "--candidates", 4],
        "darts": [*few, "--strategy", "darts-second-order", "--epochs", 2],
    }
    chains = {
        f"search, {name}": [["search", *flags, "--out", folder / name], ["report", folder / name]]
        for name, flags in searches.items()
    }
    chains["train, predict, export"] = [
        ["train", "--genotype", "resnet", *few, "--epochs", 2, "--out", model],
        ["predict", model, folder / "one.png"],
        ["export", model],
    ]
    minutes = 1 if args.small else 4  # all of these compile at once, which slows each
    chains["auto"] = [["auto", *few[:2], "--minutes", minutes, "--out", folder / "auto"]]

    def run(chain):
        start = time.perf_counter()
        problem = next(filter(None, (mfnas(*words) for words in chain)), "")
        return problem, time.perf_counter() - start

    with ThreadPoolExecutor(1 if args.small else len(chains)) as pool:
        results = list(pool.map(run, chains.values()))
    for name, (problem, seconds) in zip(chains, results, strict=True):
        print(f"{name}: {problem or 'works'} ({seconds:.0f} s)")
    return not any(problem for problem, _ in results)


def describe(args) -> str:
    return machine()


def main(args) -> int:
    start = time.perf_counter()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share one card
    os.environ["MFNAS_CACHE"] = args.scratch
    if not args.data:
        (x, y), (test_x, test_y) = synthetic(200 if args.small else 6000, 0), synthetic(2000, 1)
        np.savez(args.images, train_x=x, train_y=y, test_x=test_x, test_y=test_y)
    print(apart(describe))
    if args.small:
        print("A trial run: the networks are tiny, and a CPU has no tuned path or graphs")
    passed = [part(args) for part in (search, step) if part.__name__ in args.parts]
    untimed = [part for part in (learning, commands) if part.__name__ in args.parts]
    with ThreadPoolExecutor(1 if args.small else 2) as pool:
        passed += pool.map(lambda part: part(args), untimed)
    print(f"{'Passed' if all(passed) else 'FAILED'} in {time.perf_counter() - start:.0f} s")
    return int(not all(passed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parts = ["search", "step", "learning", "commands"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--small", action="store_true", help="tiny networks, for a CPU")
    parser.add_argument("--data", help="a .npz file with train_x, train_y, test_x and test_y")
    parser.add_argument("--trials", type=int, default=65, help="of the search")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = os.environ["MFNAS_CACHE"] if args.job else scratch
        args.images = args.data or Path(args.scratch, "images.npz")
        if args.job:
            name, arguments = args.job
            print(json.dumps(globals()[name](args, *arguments)))
        else:
            sys.exit(main(args))
