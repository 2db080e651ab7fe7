"""`python -m mfnas_jax.compare`"""

from pathlib import Path

from mfnas_jax import folders
from mfnas_jax.comparison.standings import CompareConfig, plan_comparison, run_comparison
from mfnas_jax.display import say
from mfnas_jax.flags import command
from mfnas_jax.reporting.comparisons import comparison_text, write_comparison


def run(config: CompareConfig) -> None:
    table, plans = plan_comparison(config)
    folder = Path(config.out) if config.out else folders.fresh_name("compare")
    settings = {name: value for name, value in vars(config).items() if name not in ("out", "table")}
    identity = {"command": "compare", **settings, "table_content": table.digest()}
    with folders.claim(folder, identity, {"table": config.table}):
        entries = run_comparison(config, table, plans, say)
        write_comparison(folder, config, entries)
    print(comparison_text(entries))
    print(f"JSON, CSV and a plot are in {folder}")


main = command("compare", CompareConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
