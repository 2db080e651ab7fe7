"""The figure that every plot is drawn on."""

import io

from matplotlib.figure import Figure


def as_text(name: str) -> str:
    """A user's name for a label, in which a dollar sign would start a formula."""
    return name.replace("$", r"\$")


class Picture(Figure):
    """It shows itself in a notebook without `pyplot`, so no window opens and nothing is kept."""

    def __init__(self, width: float = 6.4, height: float = 3.8) -> None:
        super().__init__(figsize=(width, height), dpi=150, layout="constrained")

    def png(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": round(100 * self.get_figwidth())}
