"""A program's forward and backward pass on a CPU's lanes, as shared compiled segments.

Each group of the batch goes through on its own. The groups pool their sums at every BatchNorm, so
the result is that of the whole batch.
"""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from mfnas_jax.models.kernels import cpu
from mfnas_jax.models.layers import Gate, Norm
from mfnas_jax.training.engines import segments
from mfnas_jax.training.engines.dataflow import Instruction, Program, needed
from mfnas_jax.training.engines.lanes import Lane, Lanes, Sharing, mean_of
from mfnas_jax.training.engines.segments import Order, Segment
from mfnas_jax.training.step import Batch, Task, TrainState


class _Loaded(NamedTuple):
    """A pass on one lane. For each instruction it has a tuple of functions."""

    lane: Lane
    forwards: list[Any]
    backwards: list[Any]
    loss: Any


class Pass:
    """A program's instructions, each with its compiled forward and backward functions.

    Unless it may `train`, BatchNorm uses its running statistics. `warm` promises that all is
    compiled already. `scales_only` spares the kernels' gradients.
    """

    def __init__(
        self,
        task: Task,
        program: Program,
        lanes: Lanes,
        train: bool,
        warm: bool = False,
        scales_only: bool = False,
    ) -> None:
        self._task, self._program, self._lanes, self._train = task, program, lanes, train
        self._group = task.recipe.batch_size // lanes.groups
        self._recipe = replace(task.identity().recipe, batch_size=self._group)
        self.outputs = program.outputs if train else program.outputs[:1]
        self.instructions = needed(program, self.outputs)
        self.dims = [(c, h, w, self._group) for h, w, c in program.shapes]
        # The values whose gradients are summed apart from the segments that send them.
        self._unfolded = {0} if program.folded else range(len(program.shapes))
        self._last_reader = {v: step.output for step in self.instructions for v in step.inputs}

        forwards = [self._forward_orders(step) for step in self.instructions]
        backwards = self._backward_orders(scales_only) if train else []
        classes = program.shapes[self.outputs[0]][2]
        last = (segments.last_gradient, self._recipe, classes, len(self.outputs)) if train else None
        orders = list(dict.fromkeys(filter(None, chain(*backwards, *forwards, [last]))))
        orders.append(self._input_order(train))
        if warm:
            loaded = [{o: segments.compiled(o, lane) for o in orders} for lane in lanes.each]
        else:
            # Workers that start together would otherwise wait for each other at every segment.
            random.Random().shuffle(orders)
            loaded = lanes.load(segments.compiled, orders)
        self._loaded = []
        for lane, built in zip(lanes.each, loaded, strict=True):
            both = ([tuple(map(built.get, own)) for own in way] for way in (forwards, backwards))
            self._loaded.append(_Loaded(lane, next(both), next(both), built.get(last)))

    def _input_order(self, drawn: bool) -> Order:
        shape = self._program.shapes[0]
        return segments.first_input, self._recipe, self._task.normalise, shape, drawn

    def _segment(self, step: Instruction) -> Segment:
        return Segment(step.chain, self._program.shapes[step.inputs[0]], self._group)

    def _forward_orders(self, step: Instruction) -> tuple[Any, Any]:
        """What measures the instruction's input, and what runs it."""
        dims = tuple(self.dims[value] for value in step.inputs)
        if step.kind == "segment":
            measure = (segments.moments, dims[0]) if step.normalises and self._train else None
            return measure, (segments.forward, self._segment(step), len(dims) - 1)
        if step.kind == "join":
            return None, (segments.joiner, dims)
        if step.kind == "part":
            return None, None
        return None, (segments.adder, dims[0], len(dims))

    def _backward_orders(self, scales_only: bool) -> list[tuple[Any, Any, Any]]:
        """For each instruction from the last: what sums its gradients, measures and passes them."""
        arriving, pieces = Counter(self.outputs), defaultdict[int, tuple[Any, ...]](tuple)
        orders: list[tuple[Any, Any, Any]] = []
        for step in reversed(self.instructions):
            count, first = arriving[step.output], step.inputs[0]
            gather: Any = (segments.adder, self.dims[step.output], count) if count > 1 else None
            if step.output in pieces:
                gather = segments.joiner, pieces[step.output]
            if step.kind == "part":
                pieces[first] += (self.dims[step.output],)
            arriving.update(step.inputs)
            if step.kind == "segment":
                addends = 0 if first in self._unfolded else arriving[first] - 1
                arriving[first] -= addends
                segment = self._segment(step)
                scales = any(isinstance(layer, Norm | Gate) for layer in step.chain)
                to_params = scales or (step.has_params and not scales_only)
                measure = (segments.gradient_moments, segment) if step.normalises else None
                order = segments.backward, segment, to_params, first != 0, addends
                orders.append((gather, measure, order))
            else:
                orders.append((gather, None, None))
        return orders

    def _weights(self, lane: Lane, state: TrainState) -> list[list[Array]]:
        """Each instruction's params, and its running statistics if they are used."""
        weights = []
        for step in self.instructions:
            parts = [state.params[step.params], *([] if self._train else [state.stats[step.stats]])]
            weights.append([lane.put(part) for part in parts if len(part)])
        return weights

    def _forward(self, on: _Loaded, weights: list[Any], group: Batch, tape: Any) -> Sharing[Any]:
        """The outputs. `tape`, unless it is None, gains each step's arguments."""
        put, given = on.lane.put, [x for x in (group.images, group.draws) if x is not None]
        prepare = segments.compiled(self._input_order(len(given) > 1), on.lane)
        values = {0: prepare(*map(put, given))[0]}
        for step, own, (measure, run) in zip(self.instructions, weights, on.forwards, strict=True):
            x, *others = (values[value] for value in step.inputs)
            if measure:
                own = [*own, put((yield np.asarray(measure(x)[0]), cpu.pooled_moments))]
            if step.drop_path is not None:
                own = [*own, put(group.path_scales[:, step.drop_path])]
            # A part is a view, so it needs no program.
            found = run(*own, x, *others) if run else [put(np.asarray(x)[step.channels])]
            (values[step.output],) = found
            if tape is not None:
                tape.append((*own, x) if step.kind == "segment" else None)
            for value in step.inputs:
                if self._last_reader[value] == step.output:
                    values.pop(value, None)
        return [values[value] for value in self.outputs]

    def _backward(
        self, on: _Loaded, tape: list[Any], gradients: list[Array]
    ) -> Sharing[np.ndarray]:
        """The gradient of the parameters."""
        arriving = defaultdict(list, {v: [g] for v, g in zip(self.outputs, gradients, strict=True)})
        flat = np.zeros(self._task.layout.size("params"), np.float32)
        for step, (gather, measure, run) in zip(self.instructions[::-1], on.backwards, strict=True):
            parts, arguments, first = arriving.pop(step.output), tape.pop(), step.inputs[0]
            parts = gather(*parts) if gather else parts
            if step.kind == "join":
                ends = np.cumsum([self.dims[value][0] for value in step.inputs])
                views = np.split(np.asarray(parts[0]), ends[:-1])
                for value, view in zip(step.inputs, views, strict=True):
                    arriving[value].append(on.lane.put(view))
                continue
            for value in step.inputs[step.kind == "segment" :]:
                arriving[value] += parts
            if step.kind == "segment":
                if measure:
                    sums = np.asarray(measure(*arguments, *parts)[0])
                    parts = [*parts, on.lane.put((yield sums, mean_of))]
                addends = () if first in self._unfolded else arriving.pop(first, ())
                found = run(*arguments, *parts, *addends)
                if first:  # the images need no gradient
                    arriving[first].append(found.pop())
                if found:
                    flat[step.params] = np.asarray(found[0])
        return flat

    def _run(self, work: Any, state: TrainState, batch: Batch) -> list[Any]:
        def begin(lane: int, groups: list[Batch]) -> list[Sharing[Any]]:
            weights = self._weights((on := self._loaded[lane]).lane, state)
            return [work(on, weights, group) for group in groups]

        return self._lanes.in_step(begin, self._lanes.parts(batch))

    def logits(self, state: TrainState, images: np.ndarray) -> Any:
        found = self._run(partial(self._forward, tape=None), state, Batch(images, None, None, None))
        return np.concatenate([outputs[0] for outputs in found])

    def _both_ways(self, on: _Loaded, weights: list[Any], group: Batch) -> Sharing[Any]:
        tape: list[Any] = []
        logits = yield from self._forward(on, weights, group, tape)
        moments = [x[1] for x, step in zip(tape, self.instructions, strict=True) if step.normalises]
        value, *from_logits = on.loss(*logits, on.lane.put(np.asarray(group.labels, np.int32)))
        return np.asarray(value), (yield from self._backward(on, tape, from_logits)), moments

    def gradients(self, state: TrainState, batch: Batch) -> tuple[Any, np.ndarray, list[Any]]:
        """The loss, its gradient, and the batch's moments at each BatchNorm."""
        values, grads, moments = zip(*self._run(self._both_ways, state, batch), strict=True)
        return mean_of(values), mean_of(grads), moments[0]

    def running_stats(self, stats: np.ndarray, moments: list[Array]) -> np.ndarray:
        """The statistics after a step whose `gradients` gave these moments."""
        stats, norms = stats.copy(), (step for step in self.instructions if step.normalises)
        for step, own in zip(norms, moments, strict=True):
            height, width, _ = self._program.shapes[step.output]
            count = height * width * self._task.recipe.batch_size
            old, new = stats[step.stats].reshape(2, -1), np.asarray(own).reshape(2, -1)
            old[:] = Norm.running(old, new, count)
        return stats
