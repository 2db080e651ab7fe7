"""Max-Flow neural architecture search (Xue et al., 2022) in JAX."""

import importlib
from types import ModuleType

from mfnas_jax import controllers, flow, spaces, tables
from mfnas_jax.api import fit, load_model, load_result, optimize, run_search
from mfnas_jax.errors import InputError, SearchError
from mfnas_jax.runs.results import Result, Trial
from mfnas_jax.spaces import Genotype, parse_genotype

__all__ = [
    "Genotype",
    "InputError",
    "Result",
    "SearchError",
    "Trial",
    "controllers",
    "fit",
    "flow",
    "load_model",
    "load_result",
    "optimize",
    "parse_genotype",
    "run_search",
    "spaces",
    "tables",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # matplotlib is slow to import
        return importlib.import_module("mfnas_jax.plots")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
