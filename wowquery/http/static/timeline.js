// The view of one aggregate's commits, with its state after each.

import { button, captioned, element, enable, input, isEnabled, note } from "./dom.js";
import { approximate } from "./json.js";
import { leaves, shown, textOf, timeOf } from "./values.js";

const PAGE_SIZE = 50;

const stateOf = (commit) => new Map(commit ? leaves({ state: commit.state, deleted: commit.deleted }) : []);

function changes(before, after) {
  const [old, now] = [stateOf(before), stateOf(after)];
  return [...new Set([...now.keys(), ...old.keys()])].map((path) => {
    const changed = before !== undefined && JSON.stringify(old.get(path)) !== JSON.stringify(now.get(path));
    const was = changed && old.has(path) && element("del", {}, shown(old.get(path)));
    const value = element("td", {}, was, now.has(path) && shown(now.get(path)));
    return element("tr", { class: changed && "changed" }, element("th", { scope: "row" }, path), value);
  });
}

function bodies({ events }) {
  return events
    .filter((event) => event.body !== undefined)
    .map((event) => element("tr", {}, element("th", { scope: "row" }, event.name), element("td", {}, shown(event.body))));
}

export class Timeline {
  title = "Timeline";
  #id = input("Aggregate id");
  #from = 1;
  #commits = [];
  #at = -1;
  #list = element("ol", { class: "commits" });
  #state = element("tbody");
  #earlier = button("← Earlier", () => this.#step(this.#earlier, -1));
  #later = button("Later →", () => this.#step(this.#later, 1));
  #summary = note("");

  constructor(model, descriptor, { run }) {
    Object.assign(this, { model, run });
    this.size = Math.min(PAGE_SIZE, approximate(descriptor.limits.maxListSize) || PAGE_SIZE);
    const submit = (event) => {
      event.preventDefault();
      this.open(this.#id.value);
      run();
    };
    const steps = element("div", { class: "row steps" }, this.#earlier, this.#later);
    this.node = element(
      "div",
      {},
      element("form", { class: "row controls", submit }, captioned(this.#id), element("button", {}, "Show"), steps),
      element("div", { class: "timeline" }, this.#list, element("table", { "aria-label": "State" }, this.#state)),
      element("div", { class: "foot" }, this.#summary),
    );
    this.clear();
  }

  open(id) {
    this.id = this.#id.value = id;
    this.#from = 1;
  }

  request() {
    const trace = `${this.model.base}/${encodeURIComponent(this.id)}/state/trace`;
    return this.id ? { path: `${trace}?from=${this.#from}&limit=${this.size}` } : undefined;
  }

  show({ commits }) {
    this.#commits = [...this.#commits.slice(0, this.#from - 1), ...commits];
    this.mayHaveMore = commits.length === this.size;
    this.#list.replaceChildren(...this.#commits.map((commit, index) => this.#item(commit, index)));
    this.#select(Math.min(this.#from, this.#commits.length) - 1);
  }

  clear() {
    this.#from = 1;
    this.show({ commits: [] });
  }

  #item({ version, commitTime, events }, index) {
    const names = events.map((event) => event.name.split(".").pop()).join(", ");
    const lines = [element("b", {}, `${textOf(version)}. ${names}`), element("small", {}, timeOf(commitTime))];
    return element("li", {}, button(lines, () => this.#select(index)));
  }

  #step(control, by) {
    if (!isEnabled(control)) return;
    if (this.#at + by < this.#commits.length) this.#select(this.#at + by);
    else this.#readOn();
  }

  #readOn() {
    this.#from = this.#commits.length + 1;
    this.run();
  }

  #select(index) {
    const commit = this.#commits[(this.#at = index)];
    const controls = this.#list.querySelectorAll("button");
    controls.forEach((each, its) => (each.ariaCurrent = its === index ? "step" : null));
    controls[index]?.scrollIntoView({ block: "nearest" });
    this.#state.replaceChildren(...(commit ? [...bodies(commit), ...changes(this.#commits[index - 1], commit)] : []));
    this.#summary.textContent = commit
      ? `Version ${textOf(commit.version)} of ${this.#commits.length}${this.mayHaveMore ? " or more" : ""}`
      : "Type an id, or pick one under Records.";
    enable(this.#earlier, index > 0);
    enable(this.#later, index + 1 < this.#commits.length || this.mayHaveMore);
  }
}
