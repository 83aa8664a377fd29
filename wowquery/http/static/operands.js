// The controls for an operator's operands. Each form has its `controls`, and `read` gives the filter's members.

import { checkbox, element, input, select } from "./dom.js";
import { numberFrom } from "./json.js";
import { isNumeric, scalarTypes, textOf } from "./values.js";

const EXAMPLES = {
  instant: "2025-01-31T09:30:00Z",
  date: "2025-01-31",
  time: "09:30:00",
  duration: "PT90S",
};

function typed(field, text) {
  const types = scalarTypes(field);
  if (types.includes("boolean") && ["true", "false"].includes(text)) return text === "true";
  return isNumeric(field) || types.includes("instant") ? numberFrom(text) : text;
}

function operand(label, field) {
  const types = scalarTypes(field);
  const choices = types.length === 1 && (field.enum ?? (types[0] === "boolean" && [true, false]));
  if (choices) {
    const control = select(label, choices.map(textOf));
    return { control, read: () => choices[control.selectedIndex] };
  }
  const control = input(label, { placeholder: EXAMPLES[types[0]] ?? types.join(" or ") });
  return { control, read: () => typed(field, control.value) };
}

function one(field) {
  const value = operand("Value", field);
  return { controls: [value.control], read: () => ({ value: value.read() }) };
}

function between(field) {
  const [lower, upper] = [operand("From", field), operand("To", field)];
  return {
    controls: [lower.control, upper.control],
    read: () => ({ lowerBound: lower.read(), upperBound: upper.read() }),
  };
}

function several(field) {
  const lines = element("textarea", { "aria-label": "Values", placeholder: "One on each line", rows: 2 });
  const values = () => lines.value.split("\n").filter(Boolean);
  return { controls: [lines], read: () => ({ values: values().map((text) => typed(field, text)) }) };
}

function text() {
  const [value, anyCase] = [input("Value", { placeholder: "text" }), element("input", { type: "checkbox" })];
  return {
    controls: [value, checkbox("Any case", anyCase)],
    read: () => ({ value: value.value, ...(anyCase.checked && { stringComparison: "case-insensitive" }) }),
  };
}

function member(name, control, convert = String) {
  return { controls: [control], read: () => ({ [name]: convert(control.value) }) };
}

const FORMS = [
  [["eq", "ne", "gt", "gte", "lt", "lte"], one],
  [["between"], between],
  [["in", "not-in", "contains-all", "aggregate-ids"], several],
  [["contains", "starts-with", "ends-with"], text],
  [["recent-days", "earlier-days"], () => member("days", input("Days", { value: 7 }), numberFrom)],
  [["before-today"], () => member("time", input("Time", { value: EXAMPLES.time }))],
  [["before-now", "after-now"], () => member("offset", input("Offset", { value: "PT0S" }))],
  [["search"], () => member("query", input("Words", { placeholder: "words" }))],
  [["deletion"], () => member("state", select("Deletion", ["deleted", "all", "active"]))],
];

export function operandsOf(operator, field) {
  const [, form] = FORMS.find(([operators]) => operators.includes(operator)) ?? [];
  return form ? form(field) : { controls: [], read: () => ({}) };
}
