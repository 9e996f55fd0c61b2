"""The look that all figures share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP"
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": True,  # For powers of ten on an axis. Names opt out through `as_typed`.
}


@functools.cache
def _font_with(character: str) -> str | None:
    """The family of an installed font that has this character, with matplotlib's own first."""
    from matplotlib import font_manager

    installed = font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        usable = font.style == "normal" and not font.name.startswith("Last Resort")
        if usable and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def as_typed(*texts: str) -> dict[str, Any]:
    """Properties under which matplotlib draws these texts letter for letter.

    They are set on each text, and not in `STYLE`, because a user's own axes are drawn later, under
    the user's settings.
    """
    import matplotlib

    fonts = {_font_with(letter) for text in texts for letter in text if not letter.isascii()}
    families = [*matplotlib.rcParams["font.family"], *sorted(filter(None, fonts))]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def panel_grid(titles: Sequence[str], across: int | None = None, sharey: bool = False) -> Figure:
    """A figure with one titled panel for each title, in rows of `across`, by default up to four."""
    from matplotlib.figure import Figure

    across = min(across or (3 if len(titles) in (5, 6, 9) else 4), len(titles))
    figure = Figure(layout="constrained")
    panels = figure.subplots(-(-len(titles) // across), across, sharey=sharey, squeeze=False)
    for axes, title in zip(panels.flat, titles, strict=False):
        axes.set_title(title, **as_typed(title))
    for axes in panels.flat[len(titles) :]:
        axes.remove()
    return figure


def grid_shape(figure: Figure) -> tuple[int, int]:
    """The numbers of rows and of columns in a `panel_grid`."""
    return figure.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
