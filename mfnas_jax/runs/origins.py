"""Read what `train --genotype` names: a genotype, or the run that found one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mfnas_jax._support import folders
from mfnas_jax.errors import InputError
from mfnas_jax.genotypes import read_genotype
from mfnas_jax.runs.results import Result
from mfnas_jax.runs.stored import read_search, read_searched
from mfnas_jax.spaces import PRESETS, CellSpace, Space, parse_genotype
from mfnas_jax.spaces.operations import fingerprint
from mfnas_jax.spaces.records import Operations, from_record, missing_code, space_of
from mfnas_jax.training.origins import Origin


@dataclass(frozen=True)
class Origins:
    """A run folder holds no code, so the user gives their own space or operations again."""

    space: Space | None = None
    operations: Operations = ()

    def of(self, result: Result) -> Origin:
        known = replace(self, space=result.space) if self == Origins() else self
        origin = known._origin(str(result.best.genotype), result.settings)
        trials = len(result.trials)
        remark = f"The search has not finished; this is the best of its {trials:,} trials"
        remarks = () if result.complete else (remark,)
        return replace(origin, searched=result.searched, arrays=result.arrays, remarks=remarks)

    def read(self, text: str | None, run_format: int) -> Origin:
        """`run_format` is that of the training's own folder, which resumes with the cell it had."""
        if text is None:
            raise InputError(
                f"genotype is needed: a genotype, a search's folder, or {', '.join(PRESETS)}"
            )
        folder, is_preset = Path(text), text.lower() in PRESETS
        if is_preset and not (run_format > 1 and (folder / folders.JOURNAL).exists()):
            return self._origin(text, {})
        if os.path.isfile(file := os.path.expanduser(text)):  # noqa: PTH111, PTH113
            return self._origin(str(read_genotype(Path(file))), {})
        if not os.path.isdir(folder):  # noqa: PTH112 - `Path.is_dir` raises on a name this long
            if (folder.parts[1:] or folder.suffix) and not any(s in text for s in "|{["):
                raise InputError(f"no such file or folder: {text}")
            return self._origin(text, {})

        stored = folders.read_config(folder) | {"format": folders.run_format(folder)}
        if stored.get("command") == "train":
            origin = self._origin(str(stored.get("genotype")), stored)
            return replace(origin, searched=read_searched(folder))
        if stored.get("command") == "auto":
            from mfnas_jax.training.model import Model  # a table search imports no Flax

            origin = self._origin(folders.read_result(folder)["genotype"], stored)
            return replace(origin, searched=Model.load(folder).learned)
        # Format 1 took the winner in result.json, even one that had been beaten since.
        if run_format == 1 and stored.get("command") == "search":
            return self._origin(folders.read_result(folder)["best"]["genotype"], stored)
        if (result := read_search(folder)[2]) is None:
            raise InputError(f"no trial in {folder} has succeeded yet")
        origin = self.of(result)
        if is_preset:
            remark = f"{text} is a search's folder here, so this is its winner and not the preset"
            return replace(origin, remarks=(*origin.remarks, remark))
        return origin

    def _origin(self, text: str, stored: Mapping[str, Any]) -> Origin:
        if self.space:
            space = self.space
        elif stored.get("choices"):
            space = from_record(stored)
        elif stored.get("own_network"):
            raise missing_code(stored["space_class"])
        else:
            space = space_of(parse_genotype(text), self.operations)
        genotype = space.read(text)
        if isinstance(space, CellSpace):
            for name, known in (stored.get("operations") or {}).items():
                own = dict(space.operations).get(name)
                if name in getattr(genotype, "ops", ()) and not (own and fingerprint(own) == known):
                    problem = "has other layers than in that run" if own else "is your own"
                    raise InputError(
                        f"operation {name!r} {problem}; give the one that was searched, as "
                        "--ops module:name"
                    )
        return Origin(genotype, space, stored)
