// A board's page: its runs ranked, the charts that have data, and its tasks.

const MAX_DOTS = 3000;
const OUTCOME_ORDER = [
  "correct",
  "incorrect",
  "cheated",
  "compile_error",
  "runtime_error",
  "timeout",
  "crashed",
  "out_of_memory",
  "no_code",
  "needs_gpu",
  "revoked",
  "infrastructure_error",
  "not_run",
];

function boardPage(site, board) {
  const others = board === site.boards[0] ? site.boards.slice(1) : [];
  const notes = board.notes.map((note) => el("li", {}, note));
  return [
    site.boards.length > 1 && boardTabs(site, board),
    el("h1", {}, board.title),
    boardFacts(board),
    apartNotice(site, board),
    card("Ranking", rankingRule(board), rankingTable(board), el("ul", { class: "notes" }, notes)),
    el(
      "div",
      { class: "grid" },
      fastCurves(board),
      speedAndEnergy(board),
      passAtK(board),
      passByTurn(board),
      verdicts(board),
    ),
    familyMap(board),
    failedKinds(board),
    card(
      "Tasks",
      "Each run's best candidate, or its commonest failure. Open a task for all of them.",
      taskTable(board),
    ),
    revocations(board),
    runDetails(board),
    others.map((other) =>
      card(
        link({ board: other.id }, other.title),
        null,
        boardFacts(other),
        apartNotice(site, other),
        rankingTable(other),
      ),
    ),
  ];
}

function boardTabs(site, current) {
  const tab = (board) => {
    const summary = `${counted(board.entries.length, "run")} · ${counted(board.tasks.length, "task")}`;
    const anchor = link({ board: board.id }, board.title, under(`${summary} · ${board.device}`));
    return fill(anchor, { "aria-current": board === current && "page" }, []);
  };
  return el("nav", { class: "tabs", "aria-label": "Boards" }, site.boards.map(tab));
}

function boardFacts(board) {
  const version = `suite version ${board.suite_hash.slice(0, 12)}`;
  return facts([counted(board.tasks.length, "task"), board.device, board.method, version]);
}

function apartNotice(site, board) {
  const reasons = board.apart_because.join("; ");
  return reasons
    ? notice(el("b", {}, "Not ranked with the first board"), ` (${site.boards[0].title}): ${reasons}.`)
    : null;
}

function rankingRule(board) {
  const by = board.curve_p
    ? "fast_1 (correct and faster than eager), then pass@1"
    : "pass@1, the share of all tasks correct";
  const front = board.entries.some((entry) => entry.pareto) ? " ◆ marks the Pareto front." : "";
  return `By ${by}. Runs that cannot be told apart share a rank (=).${front}`;
}

const indexed = (board) => board.entries.map((entry, index) => ({ ...entry, index }));
const runColumn = (board) => ({
  ...textColumn(
    "Model",
    (row) => row.label,
    (row) => runName(board, row.index),
  ),
  class: "text name",
});

function rateColumn(name, figure) {
  const cell = (row) => {
    const { value, low, high } = figure(row);
    const bar = el("span", {
      class: `bar ${seriesClass(row.index)}`,
      "--value": value,
      "--low": low,
      "--high": high,
    });
    return [
      el("span", { class: "rate" }, el("b", {}, percent(value)), bar),
      low < high && under(range(figure(row), percent)),
    ];
  };
  return { name, value: (row) => figure(row).value, cell, class: "text" };
}

function meanColumn(name, figure, title) {
  const cell = (row) => {
    const mean = figure(row);
    return mean ? [estimate(mean, times), under(counted(mean.tasks, "task"))] : UNMEASURED;
  };
  return { name, title, value: (row) => figure(row)?.value, cell };
}

function statusBadges(entry) {
  const flagged = ["infrastructure_error", "not_run", "needs_gpu", "revoked"].filter(
    (name) => entry.outcomes[name],
  );
  return el(
    "div",
    { class: "badges" },
    entry.unfinished && badge("unfinished"),
    flagged.map((name) => badge(name, `${words(name)}: ${integer(entry.outcomes[name])}`)),
  );
}

function rankingTable(board) {
  const rows = indexed(board);
  const sampled = rows.some((row) => row.samples > 1);
  const atSamples = (name, byK) => ({
    name,
    title: "The chance that at least one of all the run's samples succeeds",
    value: (row) => byK(row)[row.samples].value,
    cell: (row) => [percent(byK(row)[row.samples].value), under(`k = ${row.samples}`)],
  });
  const tokens = (row) =>
    (row.input_tokens ?? row.output_tokens) == null
      ? null
      : (row.input_tokens ?? 0) + (row.output_tokens ?? 0);
  const columns = [
    {
      name: "#",
      value: (row) => row.rank,
      cell: (row) => rank(row.rank, row.tied, row.pareto),
      ascending: true,
      class: "rank",
    },
    { ...runColumn(board), cell: (row) => [el("b", {}, runName(board, row.index)), statusBadges(row)] },
    board.curve_p && rateColumn("fast_1", (row) => row.fast_p_at_k[1][1]),
    rateColumn("pass@1", (row) => row.pass_at_k[1]),
    sampled && board.curve_p && atSamples("fast_1@k", (row) => row.fast_p_at_k[1]),
    sampled && atSamples("pass@k", (row) => row.pass_at_k),
    ifAny(
      rows,
      meanColumn("Speedup", (row) => row.speedup, "Geometric mean over the tasks that have one"),
    ),
    ifAny(
      rows,
      meanColumn("Energy ratio", (row) => row.energy_ratio, "Eager's energy over the kernel's"),
    ),
    numberColumn("Cheated", (row) => row.cheated.value, percent),
    numberColumn("Samples", (row) => row.samples),
    numberColumn("Turns", (row) => row.turns),
    ifAny(rows, numberColumn("Tokens", tokens, compact)),
  ];
  return fill(
    dataTable({ columns, rows, search: (row) => `${row.label} ${row.run}` }),
    { class: "ranking" },
    [],
  );
}

function fastCurves(board) {
  if (!board.curve_p) return null;
  const xAxis = logAxis("p: speedup over eager", extent(board.curve_p), timesTick);
  const points = (entry) => entry.fast_p_curve.map((share, index) => [board.curve_p[index], share]);
  const explanation = "The share of all tasks both correct and more than p times eager's speed.";
  return card("fast_p", explanation, runLines(board, xAxis, "fast_p", points, { eager: true }));
}

function speedAndEnergy(board) {
  const point = (x, y, index, title) => ({
    x,
    y,
    class: seriesClass(index),
    title: `${title}: ${times(x)} speed, ${times(y)} energy ratio`,
  });
  const means = indexed(board)
    .filter((row) => row.speedup && row.energy_ratio)
    .map((row) => ({
      ...point(row.speedup.value, row.energy_ratio.value, row.index, row.label),
      pareto: row.pareto,
    }));
  if (!means.length) return null;
  const tasks = board.tasks.flatMap((task) =>
    task.cells.flatMap((cell, index) =>
      cell.speedup && cell.energy_ratio
        ? {
            ...point(cell.speedup, cell.energy_ratio, index, task.id),
            faint: true,
            place: { board: board.id, task: task.id },
          }
        : [],
    ),
  );
  const faint = tasks.length <= MAX_DOTS ? tasks : [];
  const explanation = `Runs' geometric means${faint.length ? "; small dots are tasks" : ""}. Up and right is better.`;
  const picture = scatter([...faint, ...means.reverse()], "eager's energy over the kernel's", timesTick, 1);
  return card("Speedup against energy", explanation, picture, runLegend(board, frontKey()));
}

function passAtK(board) {
  const most = extent(board.entries.map((entry) => entry.samples))[1];
  if (most === 1) return null;
  const xAxis =
    most > 16 ? logAxis("k", [1, most], integer) : linearAxis("k", [1, most], integer, { whole: true });
  const points = (entry) => Object.entries(entry.pass_at_k).map(([k, rate]) => [Number(k), rate.value]);
  return card(
    "pass@k",
    "The chance that one of k samples is correct.",
    runLines(board, xAxis, "pass@k", points, { dots: true }),
  );
}

function passByTurn(board) {
  const most = extent(board.entries.map((entry) => entry.turns))[1];
  if (most === 1) return null;
  const xAxis = linearAxis("turns allowed", [1, most], integer, { whole: true });
  const points = (entry) => entry.pass_by_turn.map((share, turn) => [turn + 1, share]);
  return card(
    "Pass rate by turn",
    "pass@1, had the run stopped there.",
    runLines(board, xAxis, "pass@1", points, { dots: true }),
  );
}

function verdicts(board) {
  const stack = (entry, index) => {
    const outcomes = OUTCOME_ORDER.filter((name) => entry.outcomes[name]);
    const spell = (name) => `${integer(entry.outcomes[name])} ${words(name)}`;
    const part = (name) =>
      el("span", { class: `o-${name}`, "--share": entry.outcomes[name], title: spell(name) });
    return el(
      "div",
      { class: "verdicts" },
      runName(board, index),
      el("div", { class: "stack" }, outcomes.map(part)),
      legend(outcomes.map((name) => [swatch(`o-${name}`), spell(name)])),
    );
  };
  return card(
    "Verdicts",
    "How every attempt ended.",
    el(
      "div",
      board.entries.length > SERIES_COLOURS ? { class: "tall", tabindex: 0 } : {},
      board.entries.map(stack),
    ),
  );
}

function heatColumn(name, value, spell, heat, tone) {
  const cell = (row) => el("span", { class: `heat ${tone}`, "--heat": heat(row) }, spell(value(row)));
  return { name, value, cell, class: "heated" };
}

function familyMap(board) {
  const sizes = new Map();
  for (const { family } of board.tasks) sizes.set(family, (sizes.get(family) ?? 0) + 1);
  const columns = [...sizes.keys()].sort().map((family) => {
    const share = (row) => row.pass_by_family[family] ?? 0;
    return heatColumn(
      [words(family), under(counted(sizes.get(family), "task"))],
      share,
      percent,
      share,
      "good",
    );
  });
  const table = dataTable({ columns: [runColumn(board), ...columns], rows: indexed(board) });
  return card("Op families", "pass@1 in each family.", table);
}

function failedKinds(board) {
  const totals = new Map();
  for (const entry of board.entries) {
    for (const [kind, failures] of Object.entries(entry.failed_kinds))
      totals.set(kind, (totals.get(kind) ?? 0) + failures);
  }
  if (!totals.size) return null;
  const columns = [...totals]
    .sort((a, b) => b[1] - a[1])
    .map(([kind]) => {
      const failures = (row) => (Object.hasOwn(row.failed_kinds, kind) ? row.failed_kinds[kind] : 0);
      const heat = (row) => failures(row) / Math.max(1, ...Object.values(row.failed_kinds));
      return heatColumn(words(kind), failures, integer, heat, "bad");
    });
  const table = dataTable({ columns: [runColumn(board), ...columns], rows: indexed(board) });
  return card(
    "Kinds of case that failed",
    "Attempts, by the kind of case that ended their evaluation.",
    table,
  );
}

function taskTable(board) {
  const rows = board.tasks;
  const solvers = (task) => task.cells.filter((cell) => cell.passed).length;
  const fastest = (task) => Math.max(0, ...task.cells.map((cell) => cell.speedup ?? 0)) || null;
  const several = board.entries.length > 1;
  const cellColumn = (entry, index) => ({
    name: el("span", { class: "clip" }, runName(board, index)),
    title: entry.label,
    class: "text",
    value: (task) =>
      task.cells[index].speedup ?? (task.cells[index].passed ? task.cells[index].passed * 1e-12 : null),
    cell: (task) => {
      const { outcome, passed, speedup } = task.cells[index];
      const share =
        passed > 0 && entry.samples > 1 && el("span", { class: "muted" }, ` ${passed}/${entry.samples}`);
      return [badge(outcome, speedup && times(speedup)), share];
    },
  });
  const columns = [
    textColumn(
      "Task",
      (task) => task.id,
      (task) => link({ board: board.id, task: task.id }, el("code", {}, task.id)),
    ),
    textColumn("Family", (task) => words(task.family)),
    several && numberColumn("Solved by", solvers),
    several && board.curve_p && numberColumn("Best", fastest, times),
    ...board.entries.map(cellColumn),
  ];
  const results = [
    ["solved", (task) => solvers(task) > 0],
    ["unsolved", (task) => !solvers(task)],
  ];
  if (board.curve_p) results.push(["faster than eager", (task) => fastest(task) > 1]);
  const choices = [
    choiceOf("All families", rows, (task) => task.family),
    choiceOf("Both directions", rows, (task) => task.direction),
    { name: "Any result", options: results },
  ];
  const search = (task) => `${task.id} ${task.family} ${task.cells.map((cell) => cell.outcome).join(" ")}`;
  return fill(dataTable({ columns, rows, search, choices }), { class: "tasks" }, []);
}

function revocations(board) {
  const rows = indexed(board).flatMap(({ revoked, index, label, run }) =>
    revoked.map((each) => ({ ...each, index, label, run })),
  );
  if (!rows.length) return null;
  const open = ({ task, run, sample, turn }) => [
    link({ board: board.id, task, run, sample, turn }, el("code", {}, task)),
    under(`sample ${sample}, turn ${turn}`),
  ];
  const columns = [
    runColumn(board),
    textColumn("Result", (row) => row.task, open),
    { ...textColumn("Reason", (row) => row.reason), class: "text prose" },
  ];
  return card(
    "Revoked results",
    "These count as not passed. Their records are kept.",
    dataTable({ columns, rows }),
  );
}

function runDetails(board) {
  const details = (entry, index) => {
    const tokens = [
      ["input tokens", entry.input_tokens],
      ["output tokens", entry.output_tokens],
    ];
    const pairs = [
      ["run", entry.run],
      ["started", entry.started],
      ["tasks passed", `${integer(entry.tasks_passed)} of ${integer(board.tasks.length)}`],
      ...tokens.map(([name, number]) => [name, number == null ? null : integer(number)]),
      ...Object.entries(entry.details),
    ];
    return el("details", {}, el("summary", {}, runName(board, index)), definitions(pairs));
  };
  return card("Versions and settings", null, board.entries.map(details));
}
