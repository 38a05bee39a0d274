"""A job's totals as a notebook shows them."""

from __future__ import annotations

import math
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._records import Totals, Usage

_BARS = "▁▂▃▄▅▆▇█"


def html(totals: Totals) -> str:
    """All text is escaped, since names and messages come from the driver."""
    caption = f"{totals.elapsed_seconds:.1f} s, {math.floor(100 * totals.coverage)}% measured"
    if totals.source == "simulated":
        caption += " (simulated: no figure is real)"
    rows = [_row(f"{gpu.name or 'GPU'} ({gpu.uuid[:12]})", gpu) for gpu in totals.gpus]
    if len(rows) != 1:
        rows.append(_row("All GPUs", totals))
    headings = "".join(
        f"<th>{it}</th>" for it in ("GPU", "Peak memory", "Mean SM", "Idle", "Energy")
    )
    problems = "".join(f"<p>Problem: {escape(it.message)}</p>" for it in totals.problems)
    return (
        f"<table><caption>{caption}</caption><tr>{headings}</tr>{''.join(rows)}"
        f'<tr><td>SM use</td><td colspan="4" style="text-align:left"><code>{_sparkline(totals)}</code></td></tr>'
        f"</table>{problems}"
    )


def _row(name: str, usage: Usage) -> str:
    def figure(value: float | None, divisor: int, pattern: str) -> str:
        return "unknown" if value is None else pattern.format(value / divisor)

    cells = [
        escape(name),
        figure(usage.memory_peak_bytes, 1 << 30, "{:.2f} GiB"),
        figure(usage.sm_mean_percent, 1, "{:.0f}%"),
        figure(usage.idle_seconds, 1, "{:.1f} s"),
        figure(usage.energy_joules, 1000, "{:.2f} kJ"),
    ]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _sparkline(totals: Totals) -> str:
    """Full height is every GPU of the job fully busy, `_` is idle, and `?` was not measured."""

    def bar(percent: float | None) -> str:
        if not percent:
            return "?" if percent is None else "_"
        height = math.ceil(len(_BARS) * percent / (100 * max(len(totals.gpus), 1)))
        return _BARS[min(height, len(_BARS)) - 1]

    return "".join(map(bar, totals.timeline))
