"""Figures at the widths of a paper, and their files."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from metatransfer.analysis.figures.style import ONE_COLUMN, TWO_COLUMNS
from metatransfer.errors import InputError, WriteError

_CREATOR = "metatransfer"
_UNDATED: dict[str, dict[str, str | None]] = {
    "pdf": {"CreationDate": None, "Creator": _CREATOR},
    "svg": {"Date": None},
    "png": {},
}
"""The formats, with the metadata that keep a file the same from one drawing to the next."""
_SIZES = {1: (ONE_COLUMN, 2.3), 2: (TWO_COLUMNS, 2.9)}
_PRINT_DPI = 300


def paper_size(columns: int) -> tuple[float, float]:
    """Width and height in inches."""
    if columns not in _SIZES:
        raise InputError(f"A figure is 1 or 2 columns wide, not {columns!r:.20}.")
    return _SIZES[columns]


def format_of(path: Path) -> str:
    suffix = path.suffix.casefold().removeprefix(".")
    if suffix not in _UNDATED:
        raise InputError(f"The name {path.name} must end in .pdf, .svg or .png.")
    return suffix


def encoded(figure: Figure, file_format: str, dpi: float) -> bytes:
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if file_format == "png" else {}
    figure.savefig(file, format=file_format, dpi=dpi, metadata=_UNDATED[file_format], **options)
    return file.getvalue()


def is_our_pdf(content: bytes) -> bool:
    return f"/Creator ({_CREATOR})".encode() in content


def write_figure(figure: Figure, path: Path) -> None:
    content = encoded(figure, format_of(path), _PRINT_DPI)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}.") from error
