// Joins the caller, the model, the filter and the views.
//
// A view has a `title` and a `node`. It makes a `request` from the filter, and can `show` the answer and
// `clear` it. One that pages through the filter's matches can `restart`.

import { Chart } from "./chart.js";
import { element, fill } from "./dom.js";
import { filterGroup } from "./filter.js";
import { isSupported } from "./json.js";
import { Records } from "./records.js";
import { withReferences } from "./references.js";
import * as server from "./server.js";
import { snippets } from "./snippets.js";
import { tabs } from "./tabs.js";
import { Timeline } from "./timeline.js";

const KINDS = { snapshot: "snapshots", events: "events", dataset: "dataset" };
const kindOf = ({ kind, hasTimeline }) => (kind === "snapshot" && !hasTimeline ? "projection" : KINDS[kind]);

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const showSnippet = snippets(page.snippet);
let models, builder, filter, views, view, underWay;

/** One thing happens at a time, so that a late answer never replaces a newer one. */
async function attempt(work, onFailure) {
  underWay?.abort();
  const { signal } = (underWay = new AbortController());
  page.problem.replaceChildren();
  page.explanation.hidden = true;
  setStatus("Loading…");
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    onFailure();
    setStatus("");
    showProblem(error);
  }
}

function setStatus(text, live = false) {
  page.status.textContent = text;
  page.status.classList.toggle("live", live);
}

function showProblem({ code, message, violations = [] }) {
  const faults = violations.map((each) => element("li", {}, element("code", {}, each.path), " ", each.message));
  const words = faults.length ? element("ul", {}, faults) : element("p", {}, message);
  page.problem.replaceChildren(element("b", {}, code || "The request failed"), words);
  page.problem.scrollIntoView({ block: "nearest" });
}

function run() {
  const request = view.request(filter);
  showSnippet(request);
  const answer = async (signal) => {
    const began = performance.now();
    if (request?.body && page.live.checked) {
      for await (const result of server.watch(request, signal)) {
        view.show(result);
        setStatus("Live", true);
      }
    } else if (request) {
      view.show(await server.ask(request, signal));
      setStatus(`${Math.round(performance.now() - began)} ms`);
    } else {
      view.clear();
      setStatus("");
    }
  };
  attempt(answer, () => view.clear());
}

/** Runs the query, and says beside its answer which store gave that, and what would make it faster. */
async function explain() {
  applyFilter();
  const [request, { signal }] = [view.request(filter), underWay];
  // A query that is refused shows its problem already.
  const it = request?.body && (await server.explain(request).catch(() => undefined));
  if (!it || signal.aborted) return;
  const scanning = it.index ? `It scans. An index would help: ${it.index.join(", ")}` : "It scans.";
  const lines = [it.store && `It is answered by wow.stores.${it.store}.`, it.scans ? scanning : "It needs no other index."];
  const said = [...lines, it.columnCopy].filter(Boolean).join("\n\n");
  page.explanation.replaceChildren(element("h2", {}, "How it runs"), element("pre", {}, said));
  page.explanation.hidden = false;
}

function applyFilter() {
  filter = builder.read();
  for (const each of views) each.restart?.();
  run();
}

function openModel() {
  const model = models[page.model.selectedIndex];
  const open = async (signal) => {
    const descriptor = await server.ask({ path: model.path }, signal);
    build(model, await withReferences(descriptor, models, signal));
  };
  page.query.classList.add("waiting");
  page.answers.hidden = true;
  views = undefined;
  showSnippet(undefined);
  attempt(open, () => page.filter.replaceChildren());
}

function build(model, descriptor) {
  const isDataset = model.kind === "dataset";
  const actions = { run, openTimeline };
  views = [Records, Chart, ...(model.hasTimeline ? [Timeline] : [])].map((View) => new View(model, descriptor, actions));
  const choose = tabs(page.tabs, page.panel, views, (chosen) => {
    view = chosen;
    run();
  });

  function openTimeline(id) {
    views.at(-1).open(id);
    choose(views.at(-1));
  }

  [builder, filter] = [filterGroup(descriptor), undefined];
  page.filter.replaceChildren(builder.node);
  page.live.disabled = isDataset;
  page.live.checked &&= !isDataset;
  page.query.classList.remove("waiting");
  page.answers.hidden = false;
  choose(views[0], false);
}

function connect() {
  page.token.value = server.token();
  page.asking.hidden = page.answers.hidden = true;
  const list = async (signal) => {
    if (!isSupported) throw new Error("This browser would round large numbers: it lacks JSON.rawJSON.");
    models = await server.models(signal);
    if (!models.length) throw new Error("No model is served here.");
    fill(page.model, models.map((each) => [each.path, `${each.name} · ${kindOf(each)}`]));
    page.model.selectedIndex = models.findIndex((each) => each.isFirst);
    page.asking.hidden = false;
    openModel();
  };
  attempt(list, () => page.token.focus());
}

/** A fragment never reaches the server. It is taken out of the address, so that nobody copies it by mistake. */
function arrive() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (given !== null) {
    server.setToken(given);
    history.replaceState(null, "", location.pathname);
  }
  connect();
}

function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit(page["sign-in"], () => {
  server.setToken(page.token.value);
  connect();
});
onSubmit(page.query, () => (views ? applyFilter() : openModel()));
page.explain.addEventListener("click", () => views && explain());
page.live.addEventListener("change", () => views && applyFilter());
page.model.addEventListener("change", openModel);
addEventListener("hashchange", arrive);
arrive();
