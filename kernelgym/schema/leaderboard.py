"""`leaderboard.json`. Rates are shares from 0 to 1; a figure that was not measured is None."""

from kernelgym.schema.base import Frozen, Language
from kernelgym.schema.measurement import Effort, Estimate

LEADERBOARD_FORMAT = 1


class Mean(Estimate):
    """A geometric mean."""

    tasks: int
    """How many tasks are behind it."""


class RevokedResult(Frozen):
    task: str
    sample: int
    turn: int
    reason: str


class Entry(Frozen):
    """One run on a board."""

    run: str
    """The folder's name, made unique."""
    model: str
    label: str
    rank: int | None = None
    """Shared by tied runs; None for an unfinished one."""
    tied: bool = False
    pareto: bool = False
    """On the front of mean speedup against mean energy ratio."""
    unfinished: str | None
    samples: int
    turns: int
    tasks_passed: int
    pass_at_k: dict[int, Estimate]
    fast_p_at_k: dict[str, dict[int, Estimate]] | None
    """By p, then by k."""
    fast_p_curve: list[float] | None
    """At each of the board's `curve_p`."""
    speedup: Mean | None
    energy_ratio: Mean | None
    cheated: Estimate
    pass_by_turn: list[float]
    pass_by_family: dict[str, float]
    input_tokens: int | None
    output_tokens: int | None
    outcomes: dict[str, int]
    """Attempts by verdict, and those revoked, lost to infrastructure or not run."""
    failed_kinds: dict[str, int]
    revoked: list[RevokedResult]
    started: str
    details: dict[str, str]
    """Versions and settings."""


class Cell(Frozen):
    """One run on one task: its best candidate, or its commonest failure."""

    outcome: str
    passed: int
    """Samples."""
    speedup: float | None = None
    energy_ratio: float | None = None


class TaskRow(Frozen):
    id: str
    family: str
    direction: str
    cells: list[Cell]
    """In the order of the board's entries."""


class Conditions(Frozen):
    """What a board's runs have in common, besides their tasks."""

    language: Language
    dtypes: list[str]
    """Those that the runs were narrowed to; empty for all."""
    device: str | None
    device_name: str | None
    """None where a GPU was emulated."""
    arch: str | None
    threads: int | None
    effort: Effort
    methods: list[int]
    """Versions of the measuring method; empty if nothing was timed."""


class Board(Frozen):
    """Runs that can be ranked together."""

    id: str
    title: str
    suite: str
    suite_hash: str
    conditions: Conditions
    device: str
    method: str
    """These two, like the title, put the conditions in words that may change."""
    apart_because: list[str]
    """How the setup differs from the first board's."""
    notes: list[str]
    ranked_by: list[str]
    curve_p: list[float] | None
    """None on a board without speed figures."""
    entries: list[Entry]
    tasks: list[TaskRow]


class Leaderboard(Frozen):
    format: int = LEADERBOARD_FORMAT
    title: str
    boards: list[Board]
