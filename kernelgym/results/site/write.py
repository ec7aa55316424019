"""Writes a leaderboard's folder."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from kernelgym.errors import UsageError
from kernelgym.results.boards import Standings
from kernelgym.results.ranking import RankBy
from kernelgym.results.site.details import CANDIDATE_FILE, DetailWriter
from kernelgym.results.tables import ranking_table, to_csv, to_markdown
from kernelgym.results.text import one_line
from kernelgym.schema.leaderboard import Leaderboard

FILES_FOLDER = "leaderboard-files"
_HERE = Path(__file__).parent
_SCRIPTS = ("text.js", "table.js", "charts.js", "board.js", "task.js", "candidate.js", "app.js")


def write_site(standings: Sequence[Standings], out: Path, title: str, rank_by: RankBy) -> Leaderboard:
    leaderboard = Leaderboard(title=one_line(title), boards=[each.board for each in standings])
    try:
        version = _write_files(standings, out / FILES_FOLDER)
        (out / "leaderboard.json").write_text(leaderboard.model_dump_json(indent=1) + "\n", encoding="utf-8")
        (out / "leaderboard.md").write_text(to_markdown(leaderboard), encoding="utf-8")
        (out / "leaderboard.csv").write_text(to_csv(leaderboard), encoding="utf-8", newline="")
        (out / "index.html").write_text(_page(leaderboard, version, rank_by), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write to {error.filename or out}: {error.strerror}") from None
    return leaderboard


def _write_files(standings: Sequence[Standings], folder: Path) -> str:
    """Returns a version that changes with the files' content."""
    folder.mkdir(parents=True, exist_ok=True)
    # The records of a run that has left the board must not stay published.
    for stale in [*folder.glob("task-*.js"), *folder.glob("records-*.js")]:
        stale.unlink()
    details = DetailWriter(folder)
    for each in standings:
        details.write_board(each)
    script = b"\n".join((_HERE / "static" / name).read_bytes() for name in _SCRIPTS)
    style = (_HERE / "static" / "site.css").read_bytes()
    (folder / "site.js").write_bytes(b'"use strict";\n' + script)
    (folder / "site.css").write_bytes(style)
    return f"{zlib.crc32(script + style, details.checksum):08x}"


def _page(leaderboard: Leaderboard, version: str, rank_by: RankBy) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    site = {"files": FILES_FOLDER, "version": version, "rankBy": rank_by, "candidateFile": CANDIDATE_FILE}
    return environment.from_string((_HERE / "index.html.j2").read_text(encoding="utf-8")).render(
        site=site | leaderboard.model_dump(mode="json", exclude_none=True),
        tables=[(board, *ranking_table(board)) for board in leaderboard.boards],
    )
