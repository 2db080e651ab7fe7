"""Time the machine, size the default network, and share out the time."""

import math
import time

from msgspec.structs import replace

from mfnas_jax._support.display import Say, duration
from mfnas_jax.auto.augmentation import PROBES, probe_epochs
from mfnas_jax.auto.config import AutoConfig
from mfnas_jax.auto.defaults import default_design, residual_design, smallest_design
from mfnas_jax.auto.problem import MOST_EPOCHS, Problem, design_of, genotype_of, lanes, on_cpu
from mfnas_jax.auto.progress import Clock, Plan
from mfnas_jax.auto.sizing import Limits, guessed_seconds
from mfnas_jax.errors import InputError
from mfnas_jax.models.stages import Design
from mfnas_jax.training.engines.choice import build_engine
from mfnas_jax.training.step import Engine
from mfnas_jax.training.timed import Snapshot, train_until

_COMPILE_SECONDS = {True: 7.0, False: 45.0}  # on a CPU and elsewhere, until it has been timed
_TIMING_SECONDS, _DELIVERY_SECONDS = 0.6, 4.0
_MOST_TIMINGS, _SURPRISE = 3, 1.5
_FORWARD = 0.4  # of a training step's time
_LEAST_STEPS, _LEAST_PROBE_STEPS = 100, 40
_PROBE_SHARE = 0.025
_ENOUGH = 4  # times `wanted_epochs`: past it, a search gains more than a longer training
_FINAL_SHARE, _PLAYOFF_SHARE = 0.45, 0.45  # of the time, at least; of the search's time
_LEAST_TRIALS, _MOST_TRIALS, _VALID_A_TRIAL = 8, 120, 25
_TEACHER_SHARE = 1 / 3  # of the time, at most
_LEAST_LARGER, _MOST_LARGER = 4, 16  # a teacher's parameters, over the default network's
_TEACHER_ANYWAY = 100_000  # parameters that a teacher may have, however small that network is


def wanted_epochs(images: int) -> float:
    """With fewer, a smaller network that trains for longer does better."""
    return min(60 * math.sqrt(6000 / images), 200)


def _delivery(problem: Problem, seconds_an_image: float) -> float:
    """Testing on both views of each image, exporting, and writing the report."""
    return _DELIVERY_SECONDS + 2 * len(problem.test or ()) * _FORWARD * seconds_an_image


def _require_time(problem: Problem, clock: Clock, seconds_an_image: float, ahead: float) -> None:
    images = max(len(problem.learning), _LEAST_STEPS * problem.recipe.batch_size)
    probing = (PROBES + 1) * len(problem.valid) * _FORWARD + PROBES * _least_probe(problem)
    needed = ahead + (images + probing) * seconds_an_image + _delivery(problem, seconds_an_image)
    if needed > clock.left:
        enough = math.ceil(1.5 * (clock.spent + needed) / 6) / 10
        raise InputError(
            f"minutes {clock.seconds / 60:g} is too little to read these images, compile a network "
            f"and train it on this machine; {enough:g} would work"
        )


def _least_probe(problem: Problem) -> int:
    """The images that a probe trains on, however short the time."""
    return _LEAST_PROBE_STEPS * problem.recipe.batch_size


def _time_steps(problem: Problem, design: Design, engine: Engine) -> float:
    """The seconds that training takes for an image.

    One pause of the machine can fill a timing, so a figure well over the guess is taken again.
    """
    task = problem.task(design)
    start, images = Snapshot(task.initial_state(0)), len(problem.train)
    train_until(task, engine, problem.train, start, math.inf, task.recipe.batch_size / images, 0)
    quickest, expected = math.inf, _SURPRISE * guessed_seconds(problem, design)
    for _ in range(_MOST_TIMINGS):
        began = time.monotonic()
        timed = train_until(
            task, engine, problem.train, start, began + _TIMING_SECONDS, math.inf, 0
        )
        quickest = min(quickest, (time.monotonic() - began) / max(timed.epochs * images, 1))
        if quickest < expected:
            break
    return quickest


def make_plan(problem: Problem, limits: Limits, clock: Clock, say: Say) -> tuple[Plan, Engine]:
    """The plan, and the default network's engine.

    That network is sized by a guess at the machine's speed, and once more if the guess was far out.
    """
    images, compiling = len(problem.learning), _COMPILE_SECONDS[on_cpu()]
    if not limits.allow(smallest := smallest_design(problem)):
        raise limits.refusal(smallest)
    _require_time(problem, clock, guessed_seconds(problem, smallest), compiling)

    def sized(slowness: float) -> Design:
        seconds = 0.9 * (clock.left - compiling - _DELIVERY_SECONDS)
        return default_design(problem, limits, seconds / slowness / images / wanted_epochs(images))

    design = sized(1.0)
    say("Compiling the default network, and timing it on this machine")
    for may_resize in (True, False):
        began = time.monotonic()
        engine = build_engine(problem.task(design), say=say)
        # A program from the cache says nothing of the time that a new one takes.
        compiling = max(time.monotonic() - began, compiling / 2)
        speed, guess = _time_steps(problem, design, engine), guessed_seconds(problem, design)
        if not may_resize or compiling > 0.15 * clock.left:
            break
        if 0.5 < guessed_seconds(problem, better := sized(speed / guess)) / guess < 2:
            break
        design = better
    _require_time(problem, clock, speed, 0)
    probe = min(
        _PROBE_SHARE * clock.seconds, 1.5 * probe_epochs(problem) * len(problem.train) * speed
    )
    plan = Plan(
        genotype_of(design),
        speed,
        compiling,
        max(probe, _least_probe(problem) * speed),
        clock.seconds - _delivery(problem, speed),
    )
    if limits.config.distil is not False:
        plan = with_teacher(plan, problem, clock)
    return with_search(plan, problem, clock, limits.config.search is not False), engine


def with_teacher(plan: Plan, problem: Problem, clock: Clock) -> Plan:
    """Where the limits hold the network back and the time does not, a larger one teaches it."""
    images, default = len(problem.learning), design_of(plan.default)
    slowness = plan.seconds_an_image / guessed_seconds(problem, default)
    ahead = PROBES * plan.probe_seconds + 2 * plan.compile_seconds
    seconds = _TEACHER_SHARE * (plan.training_end - clock.spent - ahead)
    params, wanted = problem.work(default).params, wanted_epochs(images) * images
    bound = Limits(problem, AutoConfig(max_params=max(_MOST_LARGER * params, _TEACHER_ANYWAY)))
    teacher = residual_design(problem, bound, seconds / slowness / wanted)
    if not teacher or problem.work(teacher).params < _LEAST_LARGER * params:
        return plan
    speed = slowness * guessed_seconds(problem, teacher)
    return replace(
        plan,
        teacher=genotype_of(teacher),
        teacher_seconds=min(seconds, _ENOUGH * wanted * speed),
        teacher_seconds_an_image=speed,
    )


def last_speed(plan: Plan) -> float:
    """The seconds that the last training takes for an image, a teacher's answer included."""
    return plan.seconds_an_image + _FORWARD * plan.teacher_seconds_an_image


def with_search(plan: Plan, problem: Problem, clock: Clock, allowed: bool) -> Plan:
    """A search gets the time that the last training can spare, if that pays for enough trials."""
    images, speed = len(problem.learning), plan.seconds_an_image
    start = clock.spent + PROBES * plan.probe_seconds
    left, last_epoch = plan.training_end - start - plan.teacher_seconds, images * last_speed(plan)
    spare = left - max(_ENOUGH * wanted_epochs(images) * last_epoch, _FINAL_SHARE * left)
    most = min(len(problem.valid) // _VALID_A_TRIAL, _MOST_TRIALS)
    epoch = len(problem.train) * speed * lanes()  # on one lane
    overhead = max(plan.compile_seconds, _COMPILE_SECONDS[on_cpu()])
    overhead += len(problem.valid) * _FORWARD * speed * lanes()
    seconds, epochs = (1 - _PLAYOFF_SHARE) * spare, wanted_epochs(images) / 5
    trials = min(int(seconds / (overhead + epochs * epoch)) * lanes(), most)
    if not allowed:
        return replace(plan, no_search="it was turned off")
    if most < _LEAST_TRIALS:
        why = f"{len(problem.valid):,} validation images are too few to tell networks apart"
        return replace(plan, no_search=why)
    if trials < _LEAST_TRIALS:
        return replace(plan, no_search="a longer training is the better use of this time")
    finalists = 4 if trials >= 3 * _LEAST_TRIALS else 2
    finalists = finalists + -finalists % lanes() if lanes() < 8 else 4  # no core idles
    return replace(
        plan,
        trials=min(2 * trials, most),  # the clock ends them, and some networks are quicker
        trial_epochs=max(epochs, (seconds / math.ceil(trials / lanes()) - overhead) / epoch),
        trials_end=start + seconds,
        final_epochs=min((left - spare) / last_epoch, MOST_EPOCHS),
        finalists=finalists,
        playoff_seconds=_PLAYOFF_SHARE * spare / math.ceil(finalists / lanes()),
    )


def plan_lines(plan: Plan, problem: Problem, clock: Clock) -> list[str]:
    epoch, start = plan.seconds_an_image * len(problem.learning), clock.spent
    steps = [f"find out which augmentations are safe ({duration(PROBES * plan.probe_seconds)})"]
    start += PROBES * plan.probe_seconds
    if not plan.no_search:
        playoff = plan.playoff_seconds * math.ceil(plan.finalists / lanes())
        steps += [
            f"try networks for {plan.trial_epochs:.0f} epochs each "
            f"({duration(plan.trials_end - start)})",
            f"train the best beside the default network ({duration(playoff)})",
        ]
        start = plan.trials_end + playoff
    if plan.teacher:
        params = problem.work(design_of(plan.teacher)).params
        steps.append(f"train a teacher of {params:,} parameters ({duration(plan.teacher_seconds)})")
        start += plan.teacher_seconds
    last_epoch = last_speed(plan) * len(problem.learning)
    seconds = min(max(plan.training_end - start, 0), MOST_EPOCHS * last_epoch)
    steps.append(
        f"{'learn its answers' if plan.teacher else 'train'} on all {len(problem.learning):,} "
        f"images for about {seconds / last_epoch:,.0f} epochs ({duration(seconds)}), "
        "then test and export"
    )
    where = f"{lanes()} core{'s' * (lanes() > 1)}" if on_cpu() else "the accelerator"
    return [
        f"An epoch takes {duration(epoch)} on {where}. The plan:",
        *(f"  {number}. {step}" for number, step in enumerate(steps, 1)),
        *([f"No search: {plan.no_search}"] if plan.no_search else []),
    ]
