// The dialog with one run's alerts, the latest first.

import { element, find } from "./dom.js";
import { address, Question, Refusal } from "./server.js";

const question = new Question();

export async function showAlerts(run) {
  const show = (...blocks) => find("#alerts").replaceChildren(...blocks);
  find("#alerts-title").textContent = `Alerts of ${run.label}`;
  show("Loading\u2026");
  find("dialog").showModal();
  try {
    const answer = await question.ask(address("alerts", { run: run.name }));
    if (answer) show(...answer.alerts.toReversed().flatMap(toBlocks));
  } catch (error) {
    show(error instanceof Refusal ? error.message : "TensorBoard does not answer.");
  }
}

function toBlocks({ wall_time, message, stacks }) {
  const time = element("b", {}, new Date(wall_time * 1000).toLocaleString());
  return [
    element("p", {}, time, "\n", message),
    stacks ? element("pre", { tabindex: 0 }, stacks) : "",
  ];
}
