// The table of runs, which sorts, filters and picks them.

import { showAlerts } from "./alerts.js";
import { count, element, find, replace } from "./dom.js";
import { foundRuns, states } from "./search.js";
import { change, isDrawn, isHigherBetter, view } from "./view.js";

const DASHES = ["none", "6 4", "2 3", "7 3 2 3", "11 3 2 3", "11 4"];
const KEPT = 5;
const MOST_ROWS = 1000;

export function showTable(table) {
  const runs = foundRuns(table);
  const theirs = new Set(runs.flatMap((run) => run.config.map(([name]) => name)));
  const configs = table.configs.filter((name) => theirs.has(name));
  // Last values come before the config, which may be wider than the screen.
  const headers = [
    element("th", {}, allBox(runs)),
    ...["run", "status", "age"].map((name) => header(name, name)),
    ...table.columns.map((key) => header(`key:${key}`, key, "number")),
    ...configs.map((name) => header(`config:${name}`, name, "number")),
  ];
  const rows = runs.slice(0, MOST_ROWS).map((run) => row(run, configs));
  if (!runs.length || runs.length > MOST_ROWS) {
    const text = runs.length ? "Filter the runs to see the rest." : "No run matches the filter.";
    rows.push(element("tr", {}, element("td", { colspan: headers.length }, text)));
  }
  replace(find("#tally"), tally(table.runs));
  replace(find("thead"), [element("tr", {}, ...headers)]);
  replace(find("tbody"), rows);
  find("table").classList.toggle("grouped", Boolean(view.group));
  const end = view.descending ? "highest" : "lowest";
  find("#keep").textContent =
    `Keep the ${view.sort.startsWith("key:") ? `${KEPT} ${end}` : `first ${KEPT}`}`;
  find("#keep").onclick = () => drawOnly(runs.slice(0, KEPT));
}

function drawOnly(runs) {
  change({ drawn: false, exceptions: runs.map((run) => run.name) });
}

function tally(runs) {
  const counts = new Map();
  for (const state of runs.flatMap(states)) counts.set(state, (counts.get(state) ?? 0) + 1);
  const chip = (filter, text) => {
    const onclick = () => change({ filter });
    const look = { class: filter, "aria-pressed": view.filter === filter, "data-id": `=${filter}` };
    return element("button", { ...look, onclick }, text);
  };
  const chips = [...counts].sort().map(([state, number]) => chip(state, `${number} ${state}`));
  return [chip("", count(runs.length, "run")), ...chips];
}

function allBox(runs) {
  const all = runs.every(isDrawn);
  const onchange = () => change({ drawn: !all, exceptions: [] });
  const box = element("input", {
    type: "checkbox",
    "aria-label": "Draw all runs",
    "data-id": "all",
    "data-drawn": `${runs.filter(isDrawn).length} of ${runs.length}`,
    onchange,
  });
  return Object.assign(box, { checked: all, indeterminate: !all && runs.some(isDrawn) });
}

function header(sort, text, kind) {
  const isSorted = view.sort === sort;
  const onclick = () =>
    change({ sort, descending: isSorted ? !view.descending : isHigherBetter(sort) });
  const parts = text.split(/(?<=[/_])/).flatMap((part) => [part, element("wbr")]);
  const order = view.descending ? "descending" : "ascending";
  const look = { scope: "col", class: kind, "aria-sort": isSorted ? order : undefined };
  return element("th", look, element("button", { "data-id": sort, onclick }, ...parts));
}

function row(run, configs) {
  const onchange = () => {
    const others = view.exceptions.filter((name) => name !== run.name);
    change({ exceptions: others.length < view.exceptions.length ? others : [...others, run.name] });
  };
  const box = element("input", {
    type: "checkbox",
    "aria-label": `Draw ${run.label}`,
    "data-id": `box ${run.name}`,
    checked: isDrawn(run) ? "" : undefined,
    onchange,
  });
  const line = element("line", {
    x2: 24,
    y1: 4,
    y2: 4,
    stroke: run.colour,
    "stroke-dasharray": DASHES[run.dash],
  });
  const name = element(
    "button",
    {
      title: `Draw only ${run.name}`,
      "data-id": `name ${run.name}`,
      onclick: () => drawOnly([run]),
    },
    element("svg", { class: "swatch", "aria-hidden": true }, line),
    run.label,
  );
  const config = new Map(run.config);
  const numbers = [
    ...run.values.map(toNumber),
    ...configs.map((one) => toSetting(config.get(one))),
  ];
  return element(
    "tr",
    {},
    element("td", {}, box),
    element("td", {}, name),
    element("td", {}, ...status(run)),
    element("td", { title: "Since the last point" }, toAge(run.age)),
    ...numbers.map(([text, title]) => element("td", { class: "number", title }, text)),
  );
}

function status(run) {
  const parts = [element("span", { class: run.status }, run.status)];
  if (run.diverged) parts.push(element("span", { class: "diverged" }, " diverged"));
  if (run.alerts) {
    const look = {
      class: "alerts",
      "data-id": `alerts ${run.name}`,
      onclick: () => showAlerts(run),
    };
    parts.push(element("button", look, count(run.alerts, "alert")));
  }
  return parts;
}

// These two give a cell's text, and its whole value.
function toNumber(value) {
  if (typeof value !== "number") return [value ?? ""];
  const size = Math.abs(value);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1e6);
  return [
    isPlain ? String(Number(value.toPrecision(size < 1e4 ? 4 : 6))) : value.toExponential(2),
    value,
  ];
}

function toSetting(text = "") {
  return [/^-?\d+\.\d{6,}(e.\d+)?$/.test(text) ? toNumber(Number(text))[0] : text, text];
}

function toAge(seconds) {
  if (seconds === null) return "";
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
  ];
  const [unit, length] = units.find(([, one]) => seconds >= 2 * one) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / length))}${unit}`;
}
