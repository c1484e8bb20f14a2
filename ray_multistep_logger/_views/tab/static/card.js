// One key's chart. It fetches what its size, its zoom and the view need.

import { element } from "./dom.js";
import { address, Question, Refusal } from "./server.js";
import { change, view } from "./view.js";

const CONFIG = { displayModeBar: false, doubleClick: "autosize", showTips: false };
// How far each key moves the two ends of the x axis, in widths of the chart.
const MOVES = {
  "+": [0.25, -0.25],
  "=": [0.25, -0.25],
  "-": [-0.5, 0.5],
  ArrowLeft: [-0.25, -0.25],
  ArrowRight: [0.25, 0.25],
};

export class Card {
  #question = new Question();
  #shown = {}; // the address and the version of the figure
  #figure = null;
  #theme = null;

  constructor(key) {
    this.key = key;
    this.note = element("span", { class: "note" });
    this.reset = element("button", { hidden: "", onclick: () => this.#zoomOut() }, "Reset zoom");
    this.plot = element("div", {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label": `Chart of ${key}. Plus and minus zoom, arrows move, and 0 resets.`,
      onkeydown: (event) => this.#press(event),
    });
    const header = element("header", {}, element("h2", {}, key), this.note, this.reset);
    this.element = element("article", { class: "card" }, header, this.plot);
  }

  // `version` changes as the runs grow.
  async show(runs, version) {
    const [, start, stop] = this.#zoom();
    const { smoothing, time, log, lineage } = view;
    const width = this.plot.clientWidth / (runs.length > 10 ? 3 : 1.5);
    const url = address("chart", {
      ...{ key: this.key, start, stop, smoothing, time, log, lineage, run: runs },
      group: view.group || undefined,
      fit: view.fit && start === undefined,
      columns: Math.min(1500, Math.max(50, Math.round(width))),
    });
    if (this.#question.pending === url) return;
    this.#question.cancel();
    this.element.ariaBusy = this.#shown.url !== url;
    this.reset.hidden = start === undefined;
    if (this.#shown.url === url && this.#shown.version === version) return this.#paint(false);
    try {
      const figure = await this.#question.ask(url);
      if (!figure) return;
      [this.#figure, this.#shown] = [
        { ...figure, start, stop },
        { url, version },
      ];
      this.note.textContent = figure.note;
      this.#paint(true);
    } catch (error) {
      if (!(error instanceof Refusal)) return; // the page says that the server is lost
      this.hide();
      this.note.textContent = error.message;
    }
    this.element.ariaBusy = false;
  }

  hide() {
    this.#question.cancel();
    if (this.#figure) Plotly.purge(this.plot);
    [this.#figure, this.#shown] = [null, {}];
  }

  #paint(isNew) {
    const style = getComputedStyle(document.documentElement);
    const [color, gridcolor, bgcolor] = ["--text", "--grid", "--page"].map((name) =>
      style.getPropertyValue(name),
    );
    if (!isNew && this.#theme === color) return;
    this.#theme = color;
    const { data, layout, start, stop } = this.#figure;
    const isFirst = !this.plot.on;
    const range = start === undefined ? { autorange: true } : { range: [start, stop] };
    const look = {
      width: this.plot.clientWidth,
      height: this.plot.clientHeight,
      font: { color, size: 11, family: "Roboto, system-ui, sans-serif" },
      paper_bgcolor: bgcolor,
      plot_bgcolor: bgcolor,
      hoverlabel: { bgcolor, font: { color } },
      legend: { itemclick: false, itemdoubleclick: false, tracegroupgap: 0 },
      xaxis: {
        ...layout.xaxis,
        ...range,
        gridcolor,
        exponentformat: "none",
        separatethousands: true,
      },
      yaxis: { ...layout.yaxis, gridcolor, fixedrange: true },
    };
    Plotly.react(this.plot, data, { ...layout, ...look }, CONFIG);
    if (isFirst) this.plot.on("plotly_relayout", (moved) => this.#dragged(moved));
  }

  #zoom() {
    return view.zooms.find(([key]) => key === this.key) ?? [];
  }

  #setZoom(...range) {
    const others = view.zooms.filter(([key]) => key !== this.key);
    change({ zooms: range.length ? [...others, [this.key, ...range]] : others });
  }

  #zoomOut() {
    this.#setZoom();
    this.plot.focus();
  }

  // It stops at a few steps, or at a fraction of a second.
  #zoomTo(start, stop) {
    const lacking = Math.max(0, (view.time ? 1e-4 : 4) - (stop - start)) / 2;
    const round = (x) => Number(x.toFixed(view.time ? 6 : 1));
    this.#setZoom(round(start - lacking), round(stop + lacking));
  }

  #dragged(moved) {
    if (moved["xaxis.autorange"]) this.#setZoom();
    else if (Object.keys(moved).some((name) => name.startsWith("xaxis.range"))) {
      this.#zoomTo(...this.plot.layout.xaxis.range);
    }
  }

  #press(event) {
    if (!this.#figure || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "0") this.#setZoom();
    if (!MOVES[event.key]) return;
    event.preventDefault();
    const zoom = this.#zoom().slice(1);
    const ends = zoom.length ? zoom : this.plot.layout.xaxis.range;
    this.#zoomTo(...ends.map((end, side) => end + MOVES[event.key][side] * (ends[1] - ends[0])));
  }
}
