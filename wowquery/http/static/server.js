// The public routes, as the person at the keyboard.

import { parse } from "./json.js";

const ROOT = new URL("../..", import.meta.url).href.slice(0, -1);
const TOKEN_KEY = `wowquery token for ${ROOT}`;
const QUERY_ROUTES = /^\/(?:wow\/(dataset)\/([^/]+\/[^/]+)|([^/]+\/[^/]+)\/(snapshot|events))\/query$/;
const KINDS = ["snapshot", "events", "dataset"];
const RECONNECT_PAUSE = 250;

export class Problem extends Error {
  constructor({ detail, code = "", violations = [] }) {
    super(detail);
    Object.assign(this, { code, violations });
  }
}

export const token = () => sessionStorage.getItem(TOKEN_KEY) ?? "";
export const setToken = (text) => sessionStorage.setItem(TOKEN_KEY, text.trim().replace(/^Bearer\s+/i, ""));
export const address = (path) => ROOT + path;

async function send({ path, body }, signal) {
  const headers = {
    ...(token() && { Authorization: `Bearer ${token()}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(address(path), { headers, signal, ...options });
  if (response.ok) return response;
  if (response.headers.get("Content-Type") === "application/problem+json") {
    throw new Problem(await response.json());
  }
  throw new Problem({ detail: `The server answered ${response.status} ${response.statusText}` });
}

/** A request is a `path` and, to post it, a `body`. */
export const ask = async (request, signal) => parse(await (await send(request, signal)).text());

export const explain = ({ path, body }) => ask({ path: path.replace(/query$/, "explain"), body });

export async function models(signal) {
  const { paths, tags } = await ask({ path: "/wow/openapi" }, signal);
  return Object.keys(paths)
    .map((path) => paths[path].get && QUERY_ROUTES.exec(path))
    .filter(Boolean)
    .map(([path, dataset, table, aggregate, records]) => ({
      path,
      base: `/${table ?? aggregate}`,
      name: (table ?? aggregate).replace("/", "."),
      kind: dataset ?? records,
      isFirst: (table ?? aggregate).replace("/", ".") === tags[0].name,
      hasTimeline: !dataset && `/${aggregate}/{id}/state/trace` in paths,
    }))
    .sort((a, b) => a.name.localeCompare(b.name) || KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
}

/** Each answer to a query, over as many responses as it takes. */
export async function* watch({ path, body }, signal) {
  for (let resumable = true; resumable; ) {
    const response = await send({ path: path.replace(/query$/, "watch"), body }, signal);
    resumable = null;
    for await (const { event, data } of events(response)) {
      if (event === "error") throw new Problem(JSON.parse(data));
      if (event === "result") yield parse(data);
      if (event === "end") ({ resumable } = JSON.parse(data));
    }
    if (resumable === null) throw new Problem({ detail: "The connection was lost. Run it again." });
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_PAUSE));
  }
}

// EventSource can neither post nor send a token.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    }
  }
}
