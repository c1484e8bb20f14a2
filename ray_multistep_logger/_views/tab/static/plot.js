// Draws a figure with plotly.js, in the page's theme.

import { element } from "./dom.js";
import { toAxis, wholeRange } from "./zoom.js";

const CONFIG = { displayModeBar: false, doubleClick: "autosize", showTips: false };

// Resolves to whether it has loaded.
export const loadPlotly = () =>
  new Promise((resolve) => {
    const [onload, onerror] = [true, false].map((has) => () => resolve(has));
    document.head.append(element("script", { src: "static/plotly.min.js", onload, onerror }));
  });

export function lookOf(plot) {
  const style = getComputedStyle(document.documentElement);
  const colours = ["--text", "--grid", "--page"].map((name) => style.getPropertyValue(name));
  return [plot.clientWidth, plot.clientHeight, ...colours];
}

export function paint(plot, figure, zoom) {
  const { data, layout } = figure;
  const [width, height, color, gridcolor, bgcolor] = lookOf(plot);
  const range = zoom.length ? zoom.map(toAxis) : wholeRange(figure);
  const look = {
    ...{ width, height, paper_bgcolor: bgcolor, plot_bgcolor: bgcolor, showlegend: false },
    font: { color, size: 11, family: "Roboto, system-ui, sans-serif" },
    hoverlabel: { bgcolor, font: { color, size: 11 } },
    xaxis: { ...layout.xaxis, range, gridcolor },
    yaxis: { ...layout.yaxis, gridcolor, fixedrange: true },
  };
  Plotly.react(plot, data, { ...layout, ...look }, CONFIG);
}

// Gives the run and the step of the point that is nearest to a click, unless that is a group's.
export function clickedPoint(plot, figure, { points, event }) {
  const y = event.clientY - plot.getBoundingClientRect().top;
  const away = ({ bbox }) => Math.abs(bbox.y0 - y);
  const [point] = points
    .filter((one) => !one.data.meta && one.data.legendgroup)
    .sort((a, b) => away(a) - away(b));
  return point ? [figure.runs[point.data.legendgroup], point.customdata[0]] : [];
}
