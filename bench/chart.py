"""Draws speed-ups as SVG: a dot for each case and a bar to their geometric mean, on a log scale."""

from __future__ import annotations

import math
from statistics import geometric_mean

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 840, 330, 815, 48, 42
_TICKS = (0.5, 1, 2, 4, 8, 16)
_INK, _FAINT, _BAR, _WIN, _LOSS = "#1f2328", "#d0d7de", "#b6d7f5", "#0b4f8a", "#c4321c"


def _x(ratio: float) -> float:
    """Ratios beyond the scale lie at its ends."""
    share = math.log(ratio / _TICKS[0]) / math.log(_TICKS[-1] / _TICKS[0])
    return round(_LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1), 1)


def _text(x: float, y: float, words: str, anchor: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def _row(y: float, label: str, ratios: list[float]) -> list[str]:
    mean = geometric_mean(ratios)
    left, right = sorted((_x(1), _x(mean)))
    shapes = [
        _text(_LEFT - 52, y + 4, label, "end"),
        _text(_LEFT - 8, y + 4, f"{mean:.1f}x", "end", "bold"),
        f'<rect x="{left}" y="{y - 13}" width="{right - left:.1f}" height="26" fill="{_BAR}"/>',
    ]
    for i, ratio in enumerate(ratios):
        place = f'cx="{_x(ratio)}" cy="{y + (i * 2 % 5 - 2) * 4}"'  # spread, so that few overlap
        shapes.append(f'<circle {place} r="2.4" fill="{_WIN if ratio >= 1 else _LOSS}"/>')
    return shapes


def speed_ups(series: dict[str, list[float]]) -> str:
    bottom = _TOP + _ROW * len(series)
    title = "The peer's time over hopkit's: a dot for each case, a bar to the geometric mean"
    shapes = [
        f'<rect width="{_WIDTH}" height="{bottom + 32}" fill="white"/>',
        _text(_WIDTH / 2, 26, title, "middle", "bold"),
    ]
    for tick in _TICKS:
        colour = _INK if tick == 1 else _FAINT
        shapes.append(f'<path d="M{_x(tick)} {_TOP}V{bottom}" stroke="{colour}"/>')
        shapes.append(
            _text(_x(tick), bottom + 18, f"{tick}x{'+' * (tick == _TICKS[-1])}", "middle")
        )
    for i, (label, ratios) in enumerate(series.items()):
        shapes += _row(_TOP + _ROW * (i + 0.5), label, ratios)
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}" role="img"'
    style = f'font-family="sans-serif" font-size="12" fill="{_INK}"'
    return "\n".join([f"<svg {frame} {style}>", *shapes, "</svg>\n"])
