// Which keys and runs the two search fields leave.

import { view } from "./view.js";

// Ray's own timings and system metrics show only if they are searched for.
export function foundKeys(table, runs) {
  const sets = [...new Set(runs.map((run) => run.keySet))];
  const theirs = new Set(sets.flatMap((set) => table.keySets[set]));
  const keys = table.keys.filter((_, number) => theirs.has(number));
  const parts = view.search.trim().toLowerCase().split("*");
  if (!view.search.trim()) {
    const unasked = new Set(table.unasked);
    return keys.filter((key) => !unasked.has(key));
  }
  return keys.filter((key) => {
    let at = 0;
    return parts.every((part) => {
      const found = key.toLowerCase().indexOf(part, at);
      at = found + part.length;
      return found >= 0;
    });
  });
}

export function states(run) {
  return [run.status, run.diverged && "diverged", run.alerts && "alerted"].filter(Boolean);
}

// Each word is a state, a whole `name=value` of the config, or a part of the run's name.
export function foundRuns(table) {
  const words = view.filter
    .toLowerCase()
    .replace(/\s*=\s*/g, "=")
    .split(/\s+/)
    .filter(Boolean);
  return table.runs.filter((run) => words.every((word) => matches(run, word)));
}

function matches(run, word) {
  for (const [name, value] of run.config) {
    if (word.startsWith(`${name.toLowerCase()}=`)) {
      const typed = word.slice(name.length + 1);
      return !typed || typed === value.toLowerCase() || Number(typed) === Number(value);
    }
  }
  return states(run).includes(word) || `${run.name} ${run.label}`.toLowerCase().includes(word);
}
