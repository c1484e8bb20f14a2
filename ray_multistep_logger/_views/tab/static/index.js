// Starts the page, and keeps it up to date with the log folder.

import { drawCharts, showCharts, startCharts } from "./charts.js";
import { showControls, startControls } from "./controls.js";
import { count, element, find } from "./dom.js";
import { foundKeys, foundRuns } from "./search.js";
import { address, Question, Refusal } from "./server.js";
import { showTable } from "./table.js";
import { onChange, view } from "./view.js";

const POLL_EVERY = 2000;
const TABLE_KEYS = 2;

const question = new Question();
let table = { runs: [], keys: [], unasked: [], configs: [], columns: [] };
let asked = "";
let isPointerDown = false;

// TensorBoard calls this.
export async function render() {
  document.documentElement.lang = "en";
  document.body.innerHTML = await (await fetch("static/page.html")).text();
  followTheme();
  say("Reading the event files\u2026");
  const first = fetch("runs").catch(() => {}); // the server reads while plotly.js loads
  await new Promise((onload) =>
    document.head.append(element("script", { src: "static/plotly.min.js", onload })),
  );
  await first;
  startControls();
  startCharts();
  showControls(table);
  onChange(() => {
    show();
    if (asked !== tableAddress()) refresh();
  });
  // A redraw would take a click or a drag away from under the pointer.
  addEventListener("pointerdown", (event) => {
    isPointerDown = event.button === 0 && event.target.tagName !== "SELECT";
  });
  for (const name of ["pointerup", "pointercancel", "blur"]) {
    addEventListener(name, () => {
      isPointerDown = false;
    });
  }
  for (;;) {
    const isSeen = !document.hidden && document.body.clientWidth > 0;
    const isLoading = isSeen && !question.pending && (await refresh(true));
    await new Promise((resolve) => setTimeout(resolve, isLoading ? 0 : isSeen ? POLL_EVERY : 200));
  }
}

function followTheme() {
  const theirs = parent.document.body;
  const follow = () => {
    document.documentElement.classList.toggle("dark", theirs.classList.contains("dark-mode"));
    drawCharts();
  };
  new MutationObserver(follow).observe(theirs, { attributeFilter: ["class"] });
  follow();
}

function tableAddress() {
  const keys = foundKeys(table, foundRuns(table)).slice(0, TABLE_KEYS);
  const sorted = view.sort.startsWith("key:") ? view.sort.slice(4) : undefined;
  const column =
    sorted === undefined || keys.includes(sorted) ? keys : [sorted, ...keys.slice(0, -1)];
  return address("runs", { column, sort: view.sort, descending: view.descending });
}

// Tells whether the server is still reading.
async function refresh(isPoll = false) {
  let answer;
  try {
    asked = tableAddress();
    answer = await question.ask(asked);
  } catch (error) {
    const lost = "TensorBoard does not answer, so what you see may be old. Trying again\u2026";
    say(error instanceof Refusal ? error.message : lost);
  }
  if (!answer || (isPoll && isPointerDown)) return false;
  if ("loading" in answer) {
    say(`Reading the event files\u2026 ${Math.floor(100 * answer.loading)}%`);
    return true;
  }
  table = answer;
  showState();
  show();
  return asked !== tableAddress() && refresh();
}

function show() {
  find("main").hidden = !table.runs.length;
  showControls(table);
  showTable(table);
  showCharts(table);
}

function showState() {
  const { folder, failure, problems, runs } = table;
  if (failure) say(`${folder} cannot be read. Trying again\u2026 ${failure}`);
  else if (runs.length) say("");
  else say(`There is no event file in ${folder} yet. Runs appear here as soon as they log.`);
  find("#problems").hidden = !problems.length;
  find("#problems summary").textContent =
    `${count(problems.length, "problem")} with the files: some points are missing.`;
  if (find("#problems ul").children.length !== problems.length) {
    find("#problems ul").replaceChildren(...problems.map((text) => element("li", {}, text)));
  }
}

function say(text) {
  if (find("#state").textContent !== text) find("#state").textContent = text;
}
