"""The words that stand for settings and measures in figures, tables and sentences."""

import re
import textwrap

from metatransfer.schema import Measure

_SPELLINGS = {
    "lr": "learning rate",
    "std": "standard deviation",
    "delta": "Δ",
    "kl": "KL divergence",
    "optimizer": "optimiser",
    **{
        name: name.upper() for name in ("shd", "sid", "auprc", "auroc", "f1", "cpdag", "scm", "cpd")
    },
}
_SETTING_UNITS = {
    "episode_length": "samples",
    "batch_size": "samples",
    "hold": "episodes",
    "decoder_angle": "radians",
}


def words(name: str) -> str:
    """Write a setting's or a column's name as prose: `mean_shd` becomes "mean SHD"."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def capitalise(text: str) -> str:
    """Make the first letter a capital. Unlike `str.capitalize`, this keeps later capitals."""
    return text[:1].upper() + text[1:]


def sentence(clause: str) -> str:
    return f"{capitalise(clause)}."


def heading(name: str) -> str:
    return capitalise(words(name))


def setting_label(name: str) -> str:
    unit = _SETTING_UNITS.get(name.removeprefix("best_"))
    return f"{words(name)} ({unit})" if unit else words(name)


def measure_label(measure: Measure) -> str:
    """Write a measure's name with its unit once, as in "transfer samples to converge"."""
    name, unit = words(measure.name), measure.unit
    if not unit or unit in name:
        return name
    noun = unit.split()[-1]
    if noun in name.split():
        return re.sub(rf"\b{re.escape(noun)}\b", unit, name, count=1)
    return f"{name} ({unit})"


def short(text: str, width: int = 42, room: int = 3) -> str:
    """Wrap a label in `room` lines. An invisible first mark keeps a legend from hiding `_name`."""
    lines = textwrap.fill(text.replace(" = ", "\xa0=\xa0"), width, max_lines=room, placeholder="…")
    lines = lines.replace("\xa0", " ")
    return "\N{ZERO WIDTH SPACE}" + lines if lines.startswith("_") else lines
