// The view of a page of records.

import { button, captioned, element, enable, fill, isEnabled, note, select } from "./dom.js";
import { approximate, pretty } from "./json.js";
import { isNumeric, shown, textOf, timeOf, valueAt } from "./values.js";

const PAGE_SIZE = 15;
const SYSTEM = { snapshot: ["version", "lastEventTime"], events: ["version", "commitTime", "events", "ownerId"] };

/** `included` is the name of a reference, whose target's state follows the record's own. */
function columnsOf({ fields, record }, included) {
  if (record.kind === "dataset") return fields.filter(({ path }) => !path.includes(".*"));
  const named = (paths) => paths.flatMap((path) => fields.filter((field) => field.path === path));
  const under = (start) => fields.filter(({ path }) => path.startsWith(start) && !/[.*]/.test(path.slice(start.length)));
  const own = under("state.");
  const state = own.length ? own : named(["state"]);
  return [...named(["aggregateId"]), ...state, ...under(`refs.${included}.state.`), ...named(SYSTEM[record.kind])];
}

export class Records {
  title = "Records";
  #index = 1;
  #sort;
  #head = element("tr");
  #body = element("tbody");
  #include = select("Include", [], { change: () => this.#chooseInclude() });
  #summary = note("");
  #previous = button("← Previous", () => this.#turn(this.#previous, -1));
  #next = button("Next →", () => this.#turn(this.#next, 1));

  constructor(model, descriptor, { run, openTimeline }) {
    Object.assign(this, { model, run, openTimeline, descriptor });
    this.size = Math.min(PAGE_SIZE, approximate(descriptor.limits.maxPageSize) || PAGE_SIZE);
    const names = descriptor.references.filter((each) => each.include).map((each) => each.name);
    fill(this.#include, [["", "nothing"], ...names]);
    this.#layOut();
    const head = element("thead", {}, this.#head);
    const pager = element("div", { class: "row" }, this.#previous, this.#next);
    this.node = element(
      "div",
      {},
      names.length > 0 && element("div", { class: "row controls" }, captioned(this.#include)),
      element("div", { class: "scroll" }, element("table", { class: "records" }, head, this.#body)),
      element("div", { class: "row spread foot" }, this.#summary, pager),
    );
  }

  restart() {
    this.#index = 1;
  }

  request(filter) {
    const pagination = { index: this.#index, size: this.size };
    const [sort, include] = [this.#sort, this.#include.value].map((each) => (each ? [each] : undefined));
    return { path: this.model.path, body: { kind: "paged", filter, sort, pagination, include } };
  }

  show({ list, total, exact }) {
    const focused = this.#buttons().indexOf(document.activeElement);
    this.#body.replaceChildren(...list.map((record) => this.#row(record)));
    this.#buttons()[focused]?.focus();
    const [before, all] = [(this.#index - 1) * this.size, approximate(total)];
    const range = `${before + 1}–${before + list.length} of ${textOf(total)}${exact ? "" : " or more"}`;
    this.#summary.textContent = list.length ? range : "No records";
    enable(this.#previous, this.#index > 1);
    enable(this.#next, exact ? before + list.length < all : list.length === this.size);
  }

  clear() {
    this.show({ list: [], exact: false });
    this.#summary.textContent = "";
  }

  #layOut() {
    this.columns = columnsOf(this.descriptor, this.#include.value);
    this.headings = this.columns.map((field) => this.#heading(field));
    this.#head.replaceChildren(...this.headings, element("td"));
  }

  #chooseInclude() {
    if (this.#sort?.field.startsWith("refs.")) this.#sort = undefined;
    this.#layOut();
    this.clear();
    this.run();
  }

  #buttons() {
    return [...this.#body.querySelectorAll("button")];
  }

  #turn(control, pages) {
    if (!isEnabled(control)) return;
    this.#index = Math.max(this.#index + pages, 1);
    this.run();
  }

  #heading(field) {
    const name = field.path.replace(/^(?:refs\.([^.]+\.))?state\./, "$1");
    const label = field.sort.paged ? button(name, () => this.#sortBy(field, heading), { class: "link" }) : name;
    const heading = element("th", { scope: "col", class: isNumeric(field) && "number" }, label);
    if (this.#sort?.field === field.path) heading.ariaSort = `${this.#sort.direction}ending`;
    return heading;
  }

  #sortBy({ path }, heading) {
    const descending = heading.ariaSort === "ascending";
    for (const each of this.headings) each.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    this.#sort = { field: path, direction: descending ? "desc" : "asc" };
    this.restart();
    this.run();
  }

  #row(record) {
    const cells = this.columns.map((field) => this.#cell(field, valueAt(record, field.path)));
    const whole = button("{ }", () => showWhole(record), { class: "link", "aria-label": "Whole record" });
    return element("tr", {}, cells, element("td", { class: "number" }, whole));
  }

  #cell(field, value) {
    if (field.path === "aggregateId" && this.model.hasTimeline) {
      return element("td", {}, button(value, () => this.openTimeline(value), { class: "link" }));
    }
    const content = field.types.includes("instant") ? shown(value, timeOf(value ?? null)) : shown(value);
    const kind = isNumeric(field) ? "number" : field.enum ? "choice" : Array.isArray(value) && "nested";
    return element("td", { class: kind }, content);
  }
}

function showWhole(record) {
  const dialog = element(
    "dialog",
    { class: "card", "aria-label": "Whole record", close: () => dialog.remove() },
    element("div", { class: "row spread" }, element("h2", {}, "Whole record"), button("Close", () => dialog.close())),
    element("pre", { tabindex: 0 }, pretty(record)),
  );
  document.body.append(dialog);
  dialog.showModal();
}
