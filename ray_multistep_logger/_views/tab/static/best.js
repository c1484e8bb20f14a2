// Names the best checkpoint of the best run that is drawn.

import { element, find, replace } from "./dom.js";
import { drawnRuns } from "./search.js";
import { address, explain, Question } from "./server.js";
import { rankedKey, ranking } from "./view.js";

const question = new Question();
const show = (...parts) => replace(find("#best"), parts.filter(Boolean));

export function showBest(table) {
  const isRanked = table.columns.some(({ title }) => title === `best ${rankedKey()}`);
  const run = isRanked && drawnRuns(table).find((one) => one.isRanked);
  if (!run) {
    question.forget();
    return show();
  }
  question.follow(address("best", { run: run.id, ...ranking() }), run.version, {
    waiting: show,
    answered: ({ sentence, path, luck }) =>
      show(path && toCheckpoint(sentence, path), luck && element("p", { class: "wary" }, luck)),
    failed: (error) => show(element("p", {}, explain(error))),
  });
}

// Browsers have `navigator.clipboard` only for localhost and HTTPS, and TensorBoard is often on neither.
function toCheckpoint(sentence, path) {
  const field = element("input", {
    readonly: "",
    value: path,
    "aria-label": "Path of the checkpoint",
  });
  const onclick = () => {
    field.select();
    document.execCommand("copy");
  };
  const copy = element("button", { "data-id": "copy", onclick }, "Copy");
  return element("p", {}, element("span", {}, sentence), field, copy);
}
