"""Draws a trace: power, clocks and temperature over one time axis, with its events."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from kernelgym.power.trace import Row

_PANELS = {
    "Power (W)": {"power_w": "power"},
    "Clock (MHz)": {"core_mhz": "core", "memory_mhz": "memory"},
    "Temperature (°C)": {"temperature_c": "temperature"},
}


def plot_trace(rows: Sequence[Row], title: str, path: Path) -> None:
    """Panels that the sensor has no readings for are left out."""
    read = {
        column: points
        for columns in _PANELS.values()
        for column in columns
        if (
            points := [(row.time_s, getattr(row, column)) for row in rows if getattr(row, column) is not None]
        )
    }
    labels = [label for label, columns in _PANELS.items() if read.keys() & columns] or ["Power (W)"]
    figure = Figure(figsize=(10, 1.5 + 2 * len(labels)), layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)
    panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    events = [row for row in rows if row.event]
    for panel, label in zip(panels, labels, strict=True):
        for column, name in _PANELS[label].items():
            if column in read:
                # A reading describes the period before it.
                panel.step(*zip(*read[column], strict=True), where="pre", label=name)
        if len(panel.lines) > 1:
            panel.legend(loc="lower right")
        panel.set_ylabel(label)
        panel.set_ylim(0, panel.get_ylim()[1] * 1.1)
        for row in events:
            panel.axvline(row.time_s, color="0.6", linewidth=0.6, linestyle=":")
    for row in events:
        # Where one window follows another the two names would overlap, so ends go unnamed.
        if not row.event.endswith(" end"):
            panels[0].annotate(
                row.event.removesuffix(" start"),
                (row.time_s, 1.02),
                xycoords=("data", "axes fraction"),
                rotation=45,
                fontsize=8,
                parse_math=False,
            )
    panels[-1].set_xlabel("Time (s)")
    figure.savefig(path, dpi=110)
