"""`python -m mfnas_jax.report`"""

from dataclasses import MISSING, dataclass
from itertools import chain
from pathlib import Path

from mfnas_jax._support import folders
from mfnas_jax._support.flags import command
from mfnas_jax._support.settings import setting
from mfnas_jax.errors import InputError
from mfnas_jax.reporting.page import is_report, run_page
from mfnas_jax.runs.results import COLUMNS
from mfnas_jax.runs.stored import read_search


@dataclass(frozen=True)
class ReportConfig:
    """Write one self-contained HTML page about a run. A search may still be running."""

    run: str = setting(MISSING, "the folder that `auto`, `search`, `train` or `compare` wrote")
    out: str | None = setting(None, "the .html file to write (default: report.html in that folder)")
    csv: str | None = setting(None, "also write a search's trials to this .csv file")


def run(config: ReportConfig) -> None:
    folder = Path(config.run).expanduser()
    out, table = Path(config.out or folder / "report.html"), config.csv and Path(config.csv)
    # The suffix keeps a slip of the hand from overwriting a run's own files.
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"out must end in .html, unlike {out}")
    if table and table.suffix.lower() != ".csv":
        raise InputError(f"csv must end in .csv, unlike {table}")
    if not config.out and out.exists() and not is_report(out):
        raise InputError(f"{out} is not one of this command's pages; name a file with --out")
    page = run_page(folder)
    if table:
        rows = [trial.row() for trial in read_search(folder)[1]]
        header = list(dict.fromkeys(chain(COLUMNS, *rows)))
        folders.write_csv(table, header, (map(row.get, header) for row in rows))
    out.parent.mkdir(parents=True, exist_ok=True)
    folders.write_bytes(out, page.encode(errors="replace"))
    print(out)


main = command("report", ReportConfig, run)

if __name__ == "__main__":
    raise SystemExit(main())
