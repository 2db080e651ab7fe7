"""`python -m mfnas_jax.search`"""

from pathlib import Path

from mfnas_jax.flags import command
from mfnas_jax.folders import fresh_name
from mfnas_jax.reporting.console import summary, watch
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.execution import execute
from mfnas_jax.runs.plans import plan_table


def run(config: SearchConfig) -> None:
    plan = plan_table(config)
    folder = Path(config.out) if config.out else fresh_name(f"search-{config.space}")
    result = execute(plan, folder, watch)
    data = config.table or "cifar10"
    print(summary(result, data if data in ("cifar10", "cifar100") else "YOUR_IMAGES"))


main = command("search", SearchConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
