// The grid of charts. Only those in view are fetched and drawn.

import { Card } from "./card.js";
import { find } from "./dom.js";
import { foundKeys, foundRuns } from "./search.js";
import { isDrawn } from "./view.js";

const MOST_CHARTS = 2000;
const HINT =
  "Drag to zoom, and double-click to go back. A band reaches from the lowest to the highest " +
  "value. \u2715 not finite, \u25bc restart, \u25c6 alert.";

const cards = new Map(); // by key
const inView = new Set();
let runs = [];
let version = "";
let observer;

export function startCharts() {
  observer = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        if (isIntersecting) inView.add(target.card);
        else if (inView.delete(target.card)) target.card.hide();
      }
      drawCharts();
    },
    { root: find("#charts"), rootMargin: "100px" },
  );
  let timer;
  new ResizeObserver(() => {
    clearTimeout(timer);
    timer = setTimeout(drawCharts, 150);
  }).observe(find("#grid"));
}

export function showCharts(table) {
  const chosen = foundRuns(table).filter(isDrawn);
  const drawn = chosen.slice(0, table.mostRuns);
  runs = drawn.map((run) => run.name).sort();
  version = String(drawn.reduce((sum, run) => sum + run.bytes, 0));
  const keys = foundKeys(table, drawn);
  arrange(keys.slice(0, MOST_CHARTS));
  const hints = [
    [!table.keys.length, "These runs have logged no scalar yet."],
    [!runs.length, "No run is chosen. Tick some in the table."],
    [!keys.length, "No key of the chosen runs matches the search."],
    [
      chosen.length > runs.length,
      `Only the top ${runs.length} of ${chosen.length} runs are drawn.`,
    ],
    [
      keys.length > MOST_CHARTS,
      `Only the first ${MOST_CHARTS} keys are listed. Search for others.`,
    ],
  ];
  find("#hint").textContent = hints.find(([applies]) => applies)?.[1] ?? HINT;
  drawCharts();
}

export function drawCharts() {
  for (const card of inView) if (card.plot.clientWidth) card.show(runs, version);
}

// Cards that stay are not moved, so they keep the focus.
function arrange(keys) {
  const wanted = new Set(keys);
  for (const [key, card] of cards) {
    if (wanted.has(key)) continue;
    observer.unobserve(card.element);
    inView.delete(card);
    cards.delete(key);
    card.hide();
    card.element.remove();
  }
  let next = null;
  for (const key of keys.toReversed()) {
    if (!cards.has(key)) {
      const card = new Card(key);
      cards.set(key, card);
      card.element.card = card;
      find("#grid").insertBefore(card.element, next);
      observer.observe(card.element);
    }
    next = cards.get(key).element;
  }
}
