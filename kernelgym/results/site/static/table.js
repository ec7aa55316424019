// A sortable, filterable table that only ever draws one page of its rows.

const PAGE_ROWS = 50;

// A column has a `name`, a `cell(row)` and, to be sortable, a `value(row)`; null values always sort last.
// `search(row)` gives the text that the filter box looks in. A choice is {name, options: [[label, test]]}.
function dataTable({ columns, rows, search, choices = [], extra }) {
  columns = columns.filter(Boolean);
  const state = { query: "", tests: new Map(), column: null, descending: false };
  const body = el("tbody");
  const pager = el("div", { class: "pager", "aria-live": "polite" });
  const headers = columns.map((column) =>
    el(
      "th",
      { scope: "col", class: column.class, title: column.title },
      column.value
        ? el("button", { type: "button", onclick: () => sortBy(column) }, column.name)
        : column.name,
    ),
  );
  let shown = rows;

  function sortBy(column) {
    state.descending = state.column === column ? !state.descending : !column.ascending;
    state.column = column;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[columns.indexOf(column)].setAttribute("aria-sort", state.descending ? "descending" : "ascending");
    select();
  }

  function select() {
    const terms = state.query.toLowerCase().split(/\s+/).filter(Boolean);
    const tests = [...state.tests.values()];
    shown = rows.filter((row) => {
      const text = terms.length ? search(row).toLowerCase() : "";
      return terms.every((term) => text.includes(term)) && tests.every((test) => test(row));
    });
    if (state.column) {
      const sign = state.descending ? -1 : 1;
      const keyed = shown.map((row) => [state.column.value(row), row]);
      keyed.sort(([a], [b]) => (a == null) - (b == null) || sign * ((a > b) - (a < b)));
      shown = keyed.map(([, row]) => row);
    }
    draw(0);
  }

  function draw(page) {
    const first = page * PAGE_ROWS;
    const last = Math.min(first + PAGE_ROWS, shown.length);
    const line = (row) =>
      el(
        "tr",
        {},
        columns.map((column) => el("td", { class: column.class }, column.cell(row))),
      );
    const turn = (name, to, disabled) =>
      el("button", { type: "button", disabled, onclick: () => draw(to) }, name);
    body.replaceChildren(...shown.slice(first, last).map(line));
    pager.replaceChildren();
    if (!shown.length) pager.append("Nothing matches.");
    if (shown.length > PAGE_ROWS) {
      const position = `${integer(first + 1)}–${integer(last)} of ${integer(shown.length)}`;
      pager.append(
        position,
        turn("Previous", page - 1, !page),
        turn("Next", page + 1, last === shown.length),
      );
    }
  }

  function filterBox() {
    const oninput = (event) => {
      state.query = event.target.value;
      select();
    };
    return el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter rows", oninput });
  }

  function chooser({ name, options }) {
    const all = [[name, () => true], ...options];
    const onchange = (event) => {
      state.tests.set(name, all[event.target.selectedIndex][1]);
      select();
    };
    return el(
      "select",
      { "aria-label": name, onchange },
      all.map(([label]) => el("option", {}, label)),
    );
  }

  draw(0);
  const filters = rows.length > 1 ? [search && filterBox(), ...choices.filter(isChoice).map(chooser)] : [];
  return el(
    "div",
    {},
    el("div", { class: "controls" }, filters, extra),
    el(
      "div",
      { class: "scroll", tabindex: 0 },
      el("table", {}, el("thead", {}, el("tr", {}, headers)), body),
    ),
    pager,
  );
}

const isChoice = (choice) => choice.options.length > 1;

function choiceOf(name, rows, value) {
  const values = [...new Set(rows.map(value))].filter((each) => each != null).sort();
  return { name, options: values.map((each) => [words(each), (row) => value(row) === each]) };
}

function textColumn(name, value, cell = value) {
  return { name, value, cell: (row) => cell(row) ?? UNMEASURED, class: "text", ascending: true };
}

function numberColumn(name, value, spell = integer, more = {}) {
  return { name, value, cell: (row) => (value(row) == null ? UNMEASURED : spell(value(row))), ...more };
}

function estimateColumn(name, figure, spell, more = {}) {
  return { name, value: (row) => figure(row)?.value, cell: (row) => estimate(figure(row), spell), ...more };
}

// The column, unless no row has a value for it.
const ifAny = (rows, column) => rows.some((row) => column.value(row) != null) && column;
