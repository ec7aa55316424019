// A task's page: every candidate of every run on the board, ranked.

const RANKINGS = { speedup: "speedup", energy: "energy", edp: "energy-delay product" };

const interval = (triple) => triple && { value: triple[0], low: triple[1], high: triple[2] };

function placeOf(board, task, { entry, sample, turn }) {
  return { board: board.id, task: task.id, run: board.entries[entry].run, sample, turn };
}

function breadcrumbs(board, task) {
  const taskLink = task && [" / ", link({ board: board.id, task: task.id }, task.id)];
  return el(
    "nav",
    { class: "breadcrumbs", "aria-label": "Breadcrumbs" },
    link({ board: board.id }, board.title),
    taskLink,
  );
}

// Passing candidates in the order of the ranking, then the others.
function rankedRows({ candidates, rankings }, by) {
  const ranked = rankings[by].map(([position, rank, tied, pareto]) => ({
    ...candidates[position],
    rank,
    tied,
    pareto,
  }));
  return ranked.concat(candidates.filter((candidate) => candidate.outcome !== "correct"));
}

function taskPage(site, board, task, details) {
  const holder = el("div");
  const show = (by) => holder.replaceChildren(candidateTable(board, task, details, by, show));
  const [total, correct] = [details.candidates.length, details.rankings.speedup.length];
  const missing = task.cells.flatMap((cell, index) =>
    ["not_run", "infrastructure_error"].includes(cell.outcome)
      ? `${board.entries[index].label} (${words(cell.outcome)})`
      : [],
  );
  if (total) show(site.rankBy in details.rankings ? site.rankBy : "speedup");
  const rule =
    board.curve_p && "Candidates whose intervals overlap share a rank (=), and the other figure orders them.";
  return [
    breadcrumbs(board),
    el("h1", {}, el("code", {}, task.id)),
    facts([
      words(task.family),
      task.direction,
      `${integer(correct)} of ${counted(total, "candidate")} correct`,
    ]),
    missing.length > 0 && notice(`No candidate from ${missing.join(", ")}.`),
    total > 0 && card("Candidates", rule, holder),
    candidateScatter(board, task, details),
  ];
}

function candidateTable(board, task, details, by, rankBy) {
  const rows = rankedRows(details, by);
  const label = (row) => board.entries[row.entry].label;
  const open = (row) => link(placeOf(board, task, row), runName(board, row.entry));
  const columns = [
    ifAny(rows, {
      name: "#",
      value: (row) => row.rank,
      cell: (row) => rank(row.rank, row.tied, row.pareto),
      ascending: true,
      class: "rank",
    }),
    { ...textColumn("Model", label, open), class: "text name" },
    rows.some((row) => row.sample) &&
      numberColumn("Sample", (row) => row.sample, integer, { ascending: true }),
    rows.some((row) => row.turn) && numberColumn("Turn", (row) => row.turn, integer, { ascending: true }),
    textColumn(
      "Verdict",
      (row) => row.outcome,
      (row) => badge(row.outcome),
    ),
    ifAny(
      rows,
      estimateColumn("Speedup", (row) => interval(row.speedup), times),
    ),
    ifAny(
      rows,
      estimateColumn("Energy per call", (row) => interval(row.energy), joules, { ascending: true }),
    ),
    ifAny(
      rows,
      numberColumn(
        "EDP",
        (row) => row.edp,
        (edp) => quantity(edp, "J·s"),
        { ascending: true, title: "Energy-delay product" },
      ),
    ),
    ifAny(
      rows,
      textColumn("Failed on", (row) => row.kind && words(row.kind)),
    ),
    ifAny(rows, { ...textColumn("Why", (row) => row.note), class: "text prose" }),
  ];
  const option = (name) => el("option", { value: name, selected: name === by }, `Rank by ${RANKINGS[name]}`);
  const orders = Object.keys(details.rankings);
  const onchange = (event) => rankBy(event.target.value);
  return dataTable({
    columns,
    rows,
    search: (row) => `${label(row)} ${row.outcome} ${row.kind ?? ""} ${row.note ?? ""}`,
    choices: [choiceOf("Any verdict", rows, (row) => row.outcome)],
    extra: orders.length > 1 && el("select", { "aria-label": "Rank by", onchange }, orders.map(option)),
  });
}

function candidateScatter(board, task, details) {
  const metered = rankedRows(details, "speedup").filter((row) => row.speedup && row.energy);
  if (metered.length < 2) return null;
  const stride = Math.ceil(metered.length / MAX_DOTS);
  const shown = metered.filter((row, index) => row.pareto || index % stride === 0);
  const points = shown.reverse().map((row) => ({
    x: row.speedup[0],
    y: row.energy[0],
    class: seriesClass(row.entry),
    title: `${board.entries[row.entry].label}: ${times(row.speedup[0])}, ${joules(row.energy[0])}`,
    place: placeOf(board, task, row),
    pareto: row.pareto,
    faint: !row.pareto && metered.length > 100,
  }));
  const thinned = stride > 1 ? ` One in ${stride} is drawn, and all on the front.` : "";
  const picture = scatter(points, "energy per call", joules);
  return card(
    "Speedup against energy",
    `Down and right is better.${thinned}`,
    picture,
    runLegend(board, frontKey()),
  );
}
