"""How runs are told apart: by colour, by dash, and by a short name."""

import colorsys
import os
import re
from collections import Counter
from collections.abc import Sequence

_COLOURS = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"
_DATE = re.compile(r"_\d{4}(-\d\d){2}_\d\d(-\d\d){2}(_[0-9a-f]{4})?(?![^/])")
_PLAIN = 24  # characters of a name that needs no shortening
DASHES = 6


def style(index: int) -> tuple[str, int]:
    """Give the colour of the run with this number, and the number of its dash."""
    if index < 10:
        return f"#{_COLOURS.split()[index]}", 0
    # Hues a golden angle apart never repeat, whatever the period of a grid search.
    red_green_blue = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.44, 0.53, 0.62)[index % 3], 0.7)
    return "#" + bytes(int(255 * part) for part in red_green_blue).hex(), index // 10 % DASHES


def short_names(names: Sequence[str], most: int = 44) -> list[str]:
    """Cut Ray's long names to what tells them apart. No two come out the same."""
    short = list(names)
    if max(map(len, short), default=0) > _PLAIN:
        short = [_DATE.sub("", name) for name in short]
        shared = os.path.commonprefix(short) if len(short) > 1 else ""  # noqa: RUF071 (no paths)
        shared = shared[: min(map(len, short)) - 1]
        # Of `train_4f2a1_00003_3_lr=0.1`, the trial's own number is the first part that stays.
        start = max(shared.partition("=")[0].rfind("_"), shared.rfind("/")) + 1
        short = [name[start:] for name in short]
        short = short if len(set(short)) == len(set(names)) else list(names)
    short = [shorten(name, most) for name in short]
    counts = Counter(short)
    return [f"{name} ({i + 1})" if counts[name] > 1 else name for i, name in enumerate(short)]


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[-((most - 1) // 2) :]}"
