// Ties the forms' fields to the view.

import { fillSelect, find } from "./dom.js";
import { change, isHigherBetter, view } from "./view.js";

const fields = () => document.querySelectorAll("form [name]");

export function startControls() {
  for (const form of document.querySelectorAll("#controls, #picks")) {
    form.addEventListener("submit", (event) => event.preventDefault());
  }
  for (const field of fields()) {
    field.addEventListener("input", () => {
      const values = { checkbox: field.checked, range: Number(field.value) };
      const more = { time: { zooms: [] }, sort: { descending: isHigherBetter(field.value) } };
      change({ [field.name]: values[field.type] ?? field.value, ...more[field.name] });
    });
  }
}

export function showControls(table) {
  const configs = table.configs.map((name) => [name, name]);
  fillSelect(find("[name=group]"), [["", "nothing"], ...configs], view.group);
  const sorts = [
    ...["run", "status", "age"].map((name) => [name, name]),
    ...table.configs.map((name) => [`config:${name}`, name]),
    ...table.keys.map((key) => [`key:${key}`, key]),
  ];
  fillSelect(find("[name=sort]"), sorts, view.sort);
  for (const field of fields()) {
    if (field.type === "checkbox") field.checked = view[field.name];
    else if (field.value !== String(view[field.name])) field.value = view[field.name];
  }
  find("#smoothing").value = view.smoothing;
}
