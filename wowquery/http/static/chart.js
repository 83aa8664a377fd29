// The view of a grouping, as a table of bars.

import { captioned, element, fill, input, note, select } from "./dom.js";
import { approximate, numberFrom } from "./json.js";
import { isNumeric, shown, timeOf } from "./values.js";

const MOST_GROUPS = 100;
const NUMERIC_FUNCTIONS = ["sum", "avg", "min", "max", "stddev"];
const UNITS = { month: 7, year: 4, quarter: 7, week: 10, day: 10, hour: 16 };
const PARTS = ["day-of-week", "day-of-month", "hour-of-day", "month-of-year"];

/** Each way to group by a field, by its label. */
function groupsOf({ aggregate: { groups } }) {
  const offered = (type, ways) => (groups.includes(type) ? ways.map(([label, rest]) => [label, { type, ...rest }]) : []);
  return new Map([
    ...offered("date-histogram", Object.keys(UNITS).map((unit) => [unit, { unit }])),
    ...offered("date-part", PARTS.map((part) => [part.replaceAll("-", " "), { part }])),
    ...offered("terms", [["value"]]),
    ...offered("histogram", [["range"]]),
  ]);
}

function metricsOf(fields) {
  const metrics = new Map([["count", { type: "count" }]]);
  const value = (field) => ({ type: "field", field: field.path });
  for (const field of fields.filter(isNumeric)) {
    for (const name of NUMERIC_FUNCTIONS.filter((each) => field.aggregate.metrics.includes(each))) {
      metrics.set(`${name} of ${field.path}`, { type: "numeric", function: name, expression: value(field) });
    }
  }
  for (const field of fields.filter((each) => each.aggregate.metrics.includes("distinct-count"))) {
    metrics.set(`distinct ${field.path}`, { type: "distinct-count", expression: value(field) });
  }
  return metrics;
}

export class Chart {
  title = "Chart";
  #over = select("Over", [], { change: () => this.#chooseLevel() });
  #field = select("Group by", [], { change: () => this.#chooseField() });
  #way = select("Each", [], { change: () => this.#chooseWay() });
  #interval = input("Width", { value: 10, size: 6 });
  #metric = select("Measure");
  #body = element("tbody");
  #summary = note("");

  constructor(model, descriptor, { run }) {
    Object.assign(this, { model, descriptor });
    this.limit = Math.min(MOST_GROUPS, approximate(descriptor.limits.maxListSize) || MOST_GROUPS);
    fill(this.#over, [["", "records"], ...descriptor.elements.map((each) => each.path)]);
    const controls = [this.#over, this.#field, this.#way, this.#interval, this.#metric].map(captioned);
    this.node = element(
      "div",
      {},
      element("div", { class: "row controls", change: run }, controls),
      element("table", { class: "chart", "aria-label": "Groups" }, this.#body),
      element("div", { class: "foot" }, this.#summary),
    );
    this.#chooseLevel();
  }

  request(filter) {
    const way = this.groups.get(this.#way.value);
    if (!way) return undefined;
    const interval = way.type === "histogram" ? numberFrom(this.#interval.value) : undefined;
    const body = {
      kind: "aggregate",
      filter,
      elements: this.#over.value ? [{ path: this.#over.value }] : undefined,
      groupBy: [{ ...way, interval, field: this.#field.value, alias: "key" }],
      metrics: [{ ...this.metrics.get(this.#metric.value), alias: "value" }],
      sort: [way.type === "terms" ? { field: "value", direction: "desc" } : { field: "key" }],
      limit: this.limit,
    };
    return { path: this.model.path, body };
  }

  show(groups) {
    const sizes = groups.map((group) => approximate(group.value));
    const least = Math.min(0, ...sizes);
    const percent = (size) => `${(100 * size) / (Math.max(0, ...sizes) - least || 1)}%`;
    const rows = groups.map(({ key, value }, index) => {
      const bar = element("div", { class: sizes[index] < 0 ? "mark negative" : "mark" });
      bar.style.width = percent(Math.abs(sizes[index]));
      bar.style.marginLeft = percent(Math.min(sizes[index], 0) - least);
      const cells = [element("td", { class: "track" }, bar), element("td", { class: "number" }, shown(value))];
      return element("tr", {}, element("th", { scope: "row" }, this.#label(key)), cells);
    });
    this.#body.replaceChildren(...rows);
    const counted = groups.length === 1 ? "1 group" : `${groups.length} groups`;
    const zone = this.groups.get(this.#way.value)?.type.startsWith("date-") ? ", in UTC" : "";
    this.#summary.textContent = (groups.length === this.limit ? `The first ${counted}` : counted) + zone;
  }

  clear() {
    this.#body.replaceChildren();
    this.#summary.textContent = "";
  }

  #label(key) {
    const { unit } = this.groups.get(this.#way.value);
    return unit && key !== null ? shown(key, timeOf(key).slice(0, UNITS[unit])) : shown(key);
  }

  #chooseLevel() {
    const level = this.descriptor.elements.find((each) => each.path === this.#over.value) ?? this.descriptor;
    const fields = level.fields.filter(({ path }) => !path.split(".").includes("*"));
    this.fields = fields.filter((field) => field.aggregate.groups.length);
    this.metrics = metricsOf(fields);
    fill(this.#field, this.fields.map((field) => field.path));
    fill(this.#metric, [...this.metrics.keys()]);
    const telling = (test) => this.fields.find(test)?.path;
    this.#field.value =
      telling((field) => field.enum) ?? telling(({ path }) => /^state\.|^commitTime$/.test(path)) ?? this.#field.value;
    this.#chooseField();
  }

  #chooseField() {
    const field = this.fields[this.#field.selectedIndex];
    this.groups = field ? groupsOf(field) : new Map();
    fill(this.#way, [...this.groups.keys()]);
    this.#chooseWay();
  }

  #chooseWay() {
    this.#interval.parentElement.hidden = this.#way.value !== "range";
  }
}
