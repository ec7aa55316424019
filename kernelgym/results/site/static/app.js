// Shows the page that the URL's fragment names, loading its data files on demand.

const site = JSON.parse(document.getElementById("site").textContent);
const page = document.getElementById("page");
const delivered = new Map();
// Pages are kept, so that going back finds their filters and scroll position as they were.
const visited = new Map();
const MAX_KEPT = 20;
let current;

// Each data file is one call of this.
function deliver(name, content) {
  keep(delivered, name, content);
}

function keep(map, key, value) {
  map.delete(key);
  map.set(key, value);
  if (map.size > MAX_KEPT) map.delete(map.keys().next().value);
}

function load(name) {
  if (delivered.has(name)) return delivered.get(name);
  return new Promise((resolve, reject) => {
    const src = `${site.files}/${name}.js`;
    const settle = () => {
      script.remove();
      if (delivered.has(name)) resolve(delivered.get(name));
      else reject(new Error(`Cannot load ${src}. The folder ${site.files} belongs beside this page.`));
    };
    const script = el("script", { src: `${src}?${site.version}`, onload: settle, onerror: settle });
    document.head.append(script);
  });
}

function found(thing, what) {
  if (!thing) throw new Error(`This leaderboard has no such ${what}.`);
  return thing;
}

async function render(place) {
  const board = found(
    site.boards.find((each) => each.id === (place.get("board") ?? each.id)),
    "board",
  );
  if (!place.has("task")) return boardPage(site, board);

  const task = found(
    board.tasks.find((each) => each.id === place.get("task")),
    "task",
  );
  const details = await load(`task-${board.id}-${board.tasks.indexOf(task)}`);
  if (!place.has("run")) return taskPage(site, board, task, details);

  const isNamed = (candidate) =>
    Object.entries(placeOf(board, task, candidate)).every(
      ([name, value]) => place.get(name) === String(value),
    );
  const candidate = found(details.candidates.find(isNamed), "candidate");
  const [chunk, position] = candidate.record;
  const record = (await load(`records-${chunk}`))[position];
  return candidatePage(site, board, task, candidate, record, details.replay[candidate.entry]);
}

async function navigate() {
  const fragment = location.hash.slice(1);
  const place = new URLSearchParams(fragment);
  let view = visited.get(fragment);
  try {
    view ??= { node: el("div", {}, await render(place)), scroll: 0 };
    keep(visited, fragment, view);
  } catch (error) {
    view = {
      node: fill(notice(error.message, " ", link({}, "Go to the first board.")), { role: "alert" }, []),
      scroll: 0,
    };
  }
  if (fragment !== location.hash.slice(1)) return;
  if (current) {
    current.scroll = scrollY;
    page.focus({ preventScroll: true });
  }
  current = view;
  page.replaceChildren(view.node);
  document.title = [place.get("task"), site.title].filter(Boolean).join(" · ");
  scrollTo(0, view.scroll);
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

fill(document.getElementById("theme"), { onclick: switchTheme }, []).hidden = false;
history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
navigate();
