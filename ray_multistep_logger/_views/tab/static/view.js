// What the user has chosen. It lives in TensorBoard's address, so that a link shows the same.

const DEFAULTS = {
  search: "",
  smoothing: 0,
  x: "step",
  logX: false,
  log: false,
  fit: true,
  group: "",
  together: false,
  statistics: true,
  checkpoints: false,
  lineage: false,
  filter: "",
  state: "",
  sort: "run",
  reverse: false,
  last: false,
  drawn: true, // whether a run is drawn, unless its id is one of the exceptions
  exceptions: [],
  zooms: [], // each is [chart, start, stop]
  large: "", // the one chart that fills the page
  reading: [], // the run, the key and the step of the table or text that is open
};
const PREFIX = "multistep=";
const listeners = [];
let changedLast = "";

export const view = read();

export function onChange(listener) {
  listeners.push(listener);
}

// Changes of one thing in a row, such as the letters of a word, are one step for the Back button.
export function change(values) {
  Object.assign(view, values);
  const chosen = Object.entries(view).filter(([name, value]) => !same(value, DEFAULTS[name]));
  const ours = PREFIX + encodeURIComponent(JSON.stringify(Object.fromEntries(chosen)));
  const others = parts().filter((part) => !part.startsWith(PREFIX));
  const address = new URL(parent.location.href);
  address.hash = [...others, ...(chosen.length ? [ours] : [])].join("&");
  const changed = String(Object.keys(values));
  parent.location[changed === changedLast ? "replace" : "assign"](address);
  changedLast = changed;
  for (const listener of listeners) listener();
}

export const isDrawn = (run) => view.drawn !== view.exceptions.includes(run.id);

export function setDrawn(runs, drawn) {
  const ids = new Set(runs.map((run) => run.id));
  const others = view.exceptions.filter((id) => !ids.has(id));
  change({ exceptions: drawn === view.drawn ? others : [...others, ...ids] });
}

export function drawOnly(runs) {
  change({ drawn: false, exceptions: runs.map((run) => run.id) });
}

export const rankedKey = () => (view.sort.startsWith("key:") ? view.sort.slice(4) : undefined);

export const ranking = () => ({ sort: view.sort, reverse: view.reverse, last: view.last });

parent.addEventListener("hashchange", () => {
  if (same(view, read())) return;
  Object.assign(view, read());
  changedLast = "";
  for (const listener of listeners) listener();
});

function parts() {
  return parent.location.hash.slice(1).split("&");
}

function same(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}

// Whatever a link has lost or mangled on its way is left at its default.
function read() {
  let given = {};
  try {
    const ours = parts().find((part) => part.startsWith(PREFIX));
    given = JSON.parse(decodeURIComponent(ours.slice(PREFIX.length))) ?? {};
  } catch {}
  const values = { ...DEFAULTS };
  for (const [name, standard] of Object.entries(DEFAULTS)) {
    if (given[name]?.constructor === standard.constructor) values[name] = given[name];
  }
  values.zooms = values.zooms.filter(Array.isArray);
  return values;
}
