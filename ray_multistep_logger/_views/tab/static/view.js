// What the user has chosen. It lives in TensorBoard's address, so that a link shows the same.

const DEFAULTS = {
  search: "",
  smoothing: 0,
  group: "",
  lineage: false,
  time: false,
  log: false,
  fit: true,
  filter: "",
  sort: "run",
  descending: false,
  drawn: true, // whether a run is drawn, unless it is one of the exceptions
  exceptions: [],
  zooms: [], // each is [key, start, stop]
};
const PREFIX = "multistep=";
const listeners = [];

export const view = read();

export function onChange(listener) {
  listeners.push(listener);
}

export function change(values) {
  Object.assign(view, values);
  const chosen = Object.entries(view).filter(([name, value]) => !same(value, DEFAULTS[name]));
  const ours = PREFIX + encodeURIComponent(JSON.stringify(Object.fromEntries(chosen)));
  const others = parts().filter((part) => !part.startsWith(PREFIX));
  const address = new URL(parent.location.href);
  address.hash = [...others, ...(chosen.length ? [ours] : [])].join("&");
  parent.location.replace(address);
  for (const listener of listeners) listener();
}

// A guess, for the first order of a sort.
export const isHigherBetter = (sort) =>
  /^key:.*(acc|score|reward|return|f1|auc|bleu)[^/]*$/i.test(sort) && !/loss/i.test(sort);

export const isDrawn = (run) => view.drawn !== view.exceptions.includes(run.name);

parent.addEventListener("hashchange", () => {
  if (parts().some((part) => part.startsWith(PREFIX)) && !same(view, read())) {
    Object.assign(view, read());
    for (const listener of listeners) listener();
  }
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
