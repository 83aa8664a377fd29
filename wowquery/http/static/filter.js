// Builds a filter from what a descriptor offers. Each part has its `node`, and `read` gives its JSON form.

import { button, element, fill, input, select } from "./dom.js";
import { operandsOf } from "./operands.js";

const LOGIC = [["and", "All of"], ["or", "Any of"], ["nor", "None of"]];
const SIGNS = { eq: "=", ne: "≠", gt: ">", gte: "≥", lt: "<", lte: "≤", "element-match": "has one with" };
const OF_RECORD = { search: "(text search)", deletion: "(deletion)", "aggregate-ids": "(aggregate ids)" };

/** A level is a descriptor, or one of its `elements`. With no condition, `read` gives undefined. */
export function filterGroup(level) {
  const logic = select("Combine", LOGIC);
  const list = element("ul");
  const parts = new Set();

  function add(part) {
    const remove = button("×", () => drop(part, item), { class: "quiet", "aria-label": "Remove" });
    const item = element("li", {}, part.node, remove);
    parts.add(part);
    list.append(item);
    item.querySelector("select").focus();
  }

  function drop(part, item) {
    parts.delete(part);
    item.remove();
    more.focus();
  }

  function read() {
    const operands = [...parts].map((part) => part.read()).filter(Boolean);
    if (!operands.length) return undefined;
    return operands.length === 1 && logic.value !== "nor" ? operands[0] : { op: logic.value, operands };
  }

  const more = button("+ Condition", () => add(condition(level)), { class: "quiet" });
  const nest = button("+ Group", () => add(filterGroup(level)), { class: "quiet" });
  const head = element("div", { class: "row" }, logic, more, nest);
  return { node: element("div", { class: "group" }, head, list), read };
}

function offers(level) {
  const fields = level.fields.filter((field) => field.filter.operators.length);
  const isOwn = (field) => field.path.startsWith("state.");
  const ofRecord = Object.keys(OF_RECORD).filter((operator) => level.analysis?.operators.includes(operator));
  return [
    ...fields.filter(isOwn),
    ...fields.filter((field) => !isOwn(field)),
    ...ofRecord.map((operator) => ({ label: OF_RECORD[operator], types: ["text"], filter: { operators: [operator] } })),
    ...(level.related ?? []).map((each) => ({ ...each, filter: { operators: ["element-match"] } })),
  ];
}

function condition(level) {
  const fields = offers(level);
  const chooser = select("Field", fields.map((each) => each.label ?? each.path), { change: chooseField });
  const operator = select("Operator", [], { change: chooseOperator, class: "operator" });
  const node = element("div", { class: "condition" }, chooser, operator);
  const inner = () => field.level ?? level.elements.find((each) => each.path === field.path);
  let field, keys, operands;

  function chooseField() {
    field = fields[chooser.selectedIndex];
    // A star in a path stands for any key of a map.
    const stars = (field.path ?? "").split(".").filter((name) => name === "*");
    keys = stars.map(() => input("Key", { placeholder: "key" }));
    const usable = field.filter.operators.filter((each) => each !== "element-match" || inner());
    fill(operator, usable.map((each) => [each, SIGNS[each] ?? each.replaceAll("-", " ")]));
    operator.hidden = !field.path;
    chooseOperator();
  }

  function chooseOperator() {
    operands = operator.value === "element-match" ? predicate(inner()) : operandsOf(operator.value, field);
    while (operator.nextSibling) operator.nextSibling.remove();
    node.append(...keys, ...operands.controls);
  }

  function read() {
    const names = keys.map((key) => key.value);
    const path = field.path?.split(".").map((name) => (name === "*" ? names.shift() : name));
    return { op: operator.value, field: path?.join("."), ...field.node, ...operands.read() };
  }

  chooseField();
  return { node, read };
}

function predicate(level) {
  const group = filterGroup(level);
  return { controls: [group.node], read: () => ({ predicate: group.read() ?? { op: "match-all" } }) };
}
