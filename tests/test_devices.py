"""Device errors, and who may touch a GPU. The GPU and its errors are stand-ins."""

import os
import threading
from pathlib import Path

import jax
import pytest
from chaos import lines, slow, synthetic

import mfnas_jax as mf
from mfnas_jax._support import hardware
from mfnas_jax.evaluators.shared import DartsEvaluator, SharedWeightsEvaluator
from mfnas_jax.evaluators.training import TrainingEvaluator
from mfnas_jax.execution.device_errors import is_device_error

XLA = jax.errors.JaxRuntimeError
ILLEGAL = "INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (XLA(ILLEGAL), True),
        (XLA("INTERNAL: Failed to complete all kernels launched on stream"), True),
        (XLA("FAILED_PRECONDITION: DNN library initialization failed"), True),
        (ValueError("UNKNOWN: CUDNN_STATUS_EXECUTION_FAILED"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_MAPPING_ERROR"), True),
        (XLA("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes"), False),
        (XLA("INTERNAL: Failed to load CUBIN: CUDA_ERROR_OUT_OF_MEMORY"), False),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), False),
        (XLA("INVALID_ARGUMENT: the shapes differ"), False),
        (ValueError("UNKNOWN operation on a chip error"), False),
    ],
)
def test_which_errors_are_the_devices(error, expected):
    wrapped = RuntimeError("the training failed")
    wrapped.__cause__ = error
    assert is_device_error(error) == is_device_error(wrapped) == expected


def poisoning(struck, always=False):
    """A check that fails at `struck`, and from then on at every call in the same process."""

    def check(candidate):
        poisoned = Path(f"poisoned-{os.getpid()}")
        if candidate == struck and (always or not any(Path().glob("poisoned-*"))):
            poisoned.touch()
        with Path("calls").open("a") as file:
            print(os.getpid(), file=file)
        if poisoned.exists():
            raise jax.errors.JaxRuntimeError(ILLEGAL)

    return check


@pytest.mark.parametrize("runner", [{}, {"max_trial_seconds": 600}], ids=["inline", "worker"])
def test_a_passing_device_error_costs_nothing(runner):
    whole = mf.optimize(synthetic)
    check = poisoning(whole.trials[5].genotype)
    assert mf.optimize(lambda g, epochs: check(g) or synthetic(g, epochs), **runner) == whole
    pids = lines("calls")
    assert pids == [pids[0]] * 6 + [pids[-1]] * 60
    assert (pids[0] == os.getpid()) == (not runner) and pids[0] != pids[-1]


@pytest.mark.slow
def test_a_candidate_that_always_breaks_the_device_fails_alone():
    check = poisoning(mf.optimize(synthetic).trials[5].genotype, always=True)
    trials = mf.optimize(lambda g, epochs: check(g) or synthetic(g, epochs)).trials
    assert [t.number for t in trials if t.error] == [5] and "ILLEGAL_ADDRESS" in trials[5].error


def test_a_candidate_too_large_for_the_device_is_not_tried_again():
    def objective(genotype, epochs):
        calls.append(genotype)
        if len(calls) == 3:
            raise XLA("RESOURCE_EXHAUSTED: Out of memory")
        return 0.5

    calls = []
    assert [t.number for t in mf.optimize(objective).trials if t.error] == [2] and len(calls) == 65


def test_an_objective_that_cannot_move_stops_before_it_fails_the_other_trials():
    lock, check = threading.Lock(), poisoning(mf.optimize(synthetic).trials[5].genotype)
    with pytest.raises(mf.SearchError, match=r"ILLEGAL_ADDRESS.*cannot be sent.*resumes"):
        mf.optimize(lambda g, epochs: check(g) or lock.locked(), out="run")
    assert [t.number for t in mf.optimize(synthetic, out="run").trials if t.error] == [5]


@pytest.mark.parametrize(
    ("evaluator", "settings"),
    [
        (TrainingEvaluator, {"candidates": (2, 1), "epochs": (1, 2), "promote": 1}),
        slow(SharedWeightsEvaluator, {"strategy": "enas", "candidates": 2, "epochs": 2}),
        slow(DartsEvaluator, {"strategy": "darts", "epochs": 3}),
    ],
)
def test_a_training_goes_on_in_a_worker(evaluator, settings, stripes, monkeypatch):
    settings |= {"data": stripes(40, side=8), "cells": 3, "channels": 4, "batch_size": 16}
    settings |= {"ops": ("skip_connect", "nor_conv_1x1"), "nodes": 3, "workers": 1}
    whole, check, score = mf.run_search(**settings), poisoning(1), evaluator.score
    monkeypatch.setattr(evaluator, "score", lambda self, job: check(job.number) or score(self, job))
    assert mf.run_search(**settings) == whole
    assert lines("calls") == [os.getpid()] * 2


STAND_IN = """
import jax, numpy as np, mfnas_jax as mf
from jax.extend.backend import register_backend_factory

def start():
    started.append("gpu")
    raise RuntimeError("a stand-in for a GPU")

started = []
register_backend_factory("mock", start, priority=-1)
"""

WITHOUT_TRAINING = """
import optuna
from mfnas_jax import report
from mfnas_jax.compare import __main__ as compare
from mfnas_jax.optuna_sampler import MFNASSampler, suggest_genotype

space = mf.spaces.nb201()
mf.run_search(budget=4, max_params=500_000, out="run")
assert report.main(["run"]) == compare.main("--strategies random --seeds 2 --budget 3".split()) == 0
study = optuna.create_study(sampler=MFNASSampler(space, "random"))
study.optimize(lambda trial: len(str(suggest_genotype(trial, space))), n_trials=3)

def objective(genotype):
    before.append(len(started))
    return jax.numpy.ones(()) / 2 if len(before) > 40 else 0.5

before = []
assert not any(trial.error for trial in mf.optimize(objective).trials)
assert before == [0] * 41 + [1] * 24, before
"""

ON_SEVERAL_GPUS = """
from mfnas_jax.execution import processes
from mfnas_jax.runs import runner_choice

runner_choice.has_accelerator = lambda: True
seen = []
processes.ProcessRunner._try = lambda self, slot, request: (
    seen.append((dict(slot.resources.environment)["CUDA_VISIBLE_DEVICES"], self.context.workers))
    or processes.Outcome(request.jobs[0], 0.5, 1.0)
)
data = np.zeros((40, 8, 8, 3), "u1") + np.arange(40, dtype="u1")[:, None, None, None]
mf.run_search(data=(data, np.arange(40) % 2), candidates=8, epochs=1, parallel=4)
for card, workers in seen:
    print(card, workers)
assert not started
jax.devices()
assert started
"""


def test_only_an_objective_that_uses_jax_starts_it_on_the_gpu(python, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert "report.html" in python("-c", STAND_IN + WITHOUT_TRAINING)


def test_the_default_uses_every_gpu_and_the_coordinator_starts_none(python, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert "c 3" in python("-c", STAND_IN + ON_SEVERAL_GPUS, CUDA_VISIBLE_DEVICES="a,b,c")


def test_a_jax_that_is_running_gets_no_work_on_its_default_device(python):
    script = """
import jax, mfnas_jax as mf
from mfnas_jax.execution.inline import InlineRunner

jax.config.update("jax_default_device", jax.devices()[1])  # stands in for the GPU
InlineRunner.follow = lambda self, state: print(state.seen.device.id)
mf.optimize(lambda genotype: print(jax.numpy.ones(1).device.id) or 0.5, budget=1)
"""
    assert python("-c", script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").split() == ["0", "1"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "350000 100000", "memory.max": "1000"}),
        (
            "0::/system.slice/job_7/step_0",
            {
                "system.slice/cpu.max": "300000 100000",
                "system.slice/job_7/memory.max": "1000",
                "system.slice/job_7/step_0/memory.max": "max",
                "system.slice/job_7/step_0/cpu.max": "max 100000",
                "system.slice/job_8/memory.max": "5",
            },
        ),
        (
            "5:memory:/slurm/job_7\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/x\n0::/",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/slurm/job_7/memory.limit_in_bytes": "1000",
                "cpu/cpu.cfs_quota_us": "150000",
                "cpu/cpu.cfs_period_us": "50000",
                "cpu/docker/cpu.cfs_quota_us": "-1",
                "cpu/docker/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["container", "nested", "version 1"],
)
def test_the_tightest_cgroup_sets_the_limits(membership, files, monkeypatch):
    for name, text in {"../membership": membership, **files}.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(text + "\n")
    monkeypatch.setattr(hardware, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(hardware, "_CGROUPS", Path("tree"))
    monkeypatch.setattr(hardware, "usable_cores", lambda: list(range(64)))
    assert (hardware.core_limit(), hardware.memory_limit()) == (3, 1000)
