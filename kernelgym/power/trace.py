"""A sensor's readings over time, and their form as CSV."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields

from kernelgym.errors import UsageError


@dataclass(frozen=True)
class Row:
    """A reading, or a named event with only its time."""

    time_s: float
    energy_j: float | None = None
    power_w: float | None = None
    core_mhz: float | None = None
    memory_mhz: float | None = None
    temperature_c: float | None = None
    event: str = ""


COLUMNS = tuple(field.name for field in fields(Row))


def to_csv(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        writer.writerow(round(cell, 3) if isinstance(cell, float) else cell for cell in astuple(row))
    return text.getvalue()


def from_csv(text: str, origin: str) -> list[Row]:
    """Reads what `to_csv` wrote, also after a spreadsheet has saved it. `origin` names the text in errors."""
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
    rows = []
    try:
        lines = ([cell.strip() for cell in line] for line in reader if "".join(line).strip())
        header = [name.lower() for name in next(lines, [])]
        if absent := [name for name in COLUMNS if name not in header]:
            raise UsageError(f"{origin} is not a power trace: its first line lacks {', '.join(absent)}")
        for line in lines:
            time_s, *numbers, event = (line[header.index(name)] for name in COLUMNS)
            energy, power, core, memory, temperature = (float(cell) if cell else None for cell in numbers)
            rows.append(Row(float(time_s), energy, power, core, memory, temperature, event))
    except (ValueError, IndexError, csv.Error) as error:
        cause = "too few cells" if isinstance(error, IndexError) else error
        raise UsageError(f"{origin}, line {reader.line_num}: {cause}") from None
    if not rows:
        raise UsageError(f"{origin} holds no readings")
    return rows
