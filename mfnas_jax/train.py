"""`python -m mfnas_jax.train`"""

import json
import shlex
from pathlib import Path

from mfnas_jax.display import labelled, percent, say, silent
from mfnas_jax.flags import command
from mfnas_jax.folders import fresh_name
from mfnas_jax.training.final import prepare, train_model
from mfnas_jax.training.final_config import TrainConfig, dry_run


def run(config: TrainConfig) -> None:
    if config.dry_run:
        print(json.dumps(dry_run(config), indent=2))
        return
    training = prepare(config)
    first = training.hosts.is_first
    folder = Path(config.out or ".") if config.out or not first else fresh_name("train")
    if (model := train_model(training, folder, say if first else silent)) is None:
        return
    score, quoted = model.test_accuracy, shlex.quote(str(folder))
    tested = f" on {len(training.test or ()):,} images"
    lines = {
        "Test accuracy": "no test images" if score is None else percent(score) + tested,
        "Model folder": str(folder),
        "Next": f"python -m mfnas_jax.predict {quoted} IMAGES",
        "": f"python -m mfnas_jax.export {quoted}",
    }
    print(labelled(lines))


main = command("train", TrainConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
