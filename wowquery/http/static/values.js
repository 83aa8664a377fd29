// How stored values are shown.

import { element } from "./dom.js";
import { approximate, isNumber, isObject } from "./json.js";

const NUMERIC = ["integer", "float", "decimal"];

/** A field's types, with those of a list's elements in the list's place. */
export const scalarTypes = (field) => field.types.map((type) => type.replace(/^list<(.*)>$/, "$1"));
export const isNumeric = (field) => scalarTypes(field).some((type) => NUMERIC.includes(type));

export function textOf(value) {
  if (isNumber(value)) return value.rawJSON;
  if (Array.isArray(value)) return `[${value.map(textOf).join(", ")}]`;
  if (!isObject(value)) return String(value);
  const members = Object.entries(value).map(([name, member]) => `${name}: ${textOf(member)}`);
  return `{${members.join(", ")}}`;
}

/** Epoch milliseconds, in UTC. */
export function timeOf(value) {
  const date = new Date(approximate(value));
  if (!isNumber(value) || Number.isNaN(date.getTime())) return textOf(value);
  return date.toISOString().replace("T", " ").replace(".000Z", "Z");
}

export function shown(value, text = textOf(value ?? null)) {
  if (value === "") return element("span", { class: "absent" }, "empty");
  return element("bdi", { class: value === null || value === undefined ? "absent" : "value" }, text);
}

export function valueAt(record, path) {
  if (!isObject(record)) return undefined;
  if (Object.hasOwn(record, path)) return record[path];
  const [name, rest] = path.split(/\.(.*)/s);
  return rest && Object.hasOwn(record, name) ? valueAt(record[name], rest) : undefined;
}

/** The path and the value of everything that has no members. */
export function leaves(value, path = "") {
  const members = isObject(value) || Array.isArray(value) ? Object.entries(value) : [];
  if (!members.length) return [[path, value]];
  return members.flatMap(([name, member]) => leaves(member, path ? `${path}.${name}` : name));
}
