"""The settings as keywords that an editor can show. `mfnas COMMAND --help` explains each."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

type PathLike = str | os.PathLike[str]
type Counts = int | Sequence[int]


class NetworkKeywords(TypedDict, total=False):
    config: PathLike
    image_size: int
    cells: int
    channels: int
    max_params: int
    max_macs: int
    metric: str


class DataKeywords(TypedDict, total=False):
    file_column: str
    label_column: str
    split_column: str
    group_column: str
    channel_axis: Literal["first", "last"]
    skip_damaged: bool


class TrainingKeywords(NetworkKeywords, DataKeywords, total=False):
    test_fraction: float
    recipe: str
    batch_size: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    auxiliary: float
    drop_path: float
    cutout: float
    flip: bool
    precision: Literal["auto", "float32", "bfloat16"]


class RoundKeywords(NetworkKeywords, total=False):
    nodes: int
    candidates: Counts
    epochs: Counts
    epsilons: float | Sequence[float]
    parallel: int
    promote: float


class RunnerKeywords(TypedDict, total=False):
    max_seconds: float
    max_trial_seconds: float
    ray: str
    trial_cpus: float
    trial_gpus: float


class OptimizeKeywords(RoundKeywords, RunnerKeywords, total=False):
    pass


class SourceKeywords(RoundKeywords, TrainingKeywords, total=False):
    choices: Sequence[str]
    valid_fraction: float


class SearchKeywords(SourceKeywords, RunnerKeywords, total=False):
    shared_weights: bool


class CompareKeywords(SourceKeywords, total=False):
    workers: int
    supernet_epochs: int
    train_epochs: int
    stages: int
