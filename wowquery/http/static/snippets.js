// The last request, as a command or a program.

import { button, checkbox, element, select } from "./dom.js";
import { pretty } from "./json.js";
import { address, token } from "./server.js";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Python reads every string that JSON writes.
const pythonString = JSON.stringify;

function curl({ path, body }, withToken) {
  const header = withToken ? shellWord(`Authorization: Bearer ${token()}`) : '"Authorization: Bearer $TOKEN"';
  const lines = [
    `curl --globoff ${shellWord(address(path))}`,
    token() && `-H ${header}`,
    body && "-H 'Content-Type: application/json'",
    body && `-d ${shellWord(JSON.stringify(body))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

function python({ path, body }, withToken) {
  const value = withToken ? pythonString(`Bearer ${token()}`) : '"Bearer " + os.environ["TOKEN"]';
  const headers = [token() && `"Authorization": ${value}`, body && '"Content-Type": "application/json"'];
  const lines = [
    token() && !withToken ? "import json, os" : "import json",
    "from decimal import Decimal",
    "from urllib.request import Request, urlopen\n",
    // As JSON text its numbers keep every digit. JSON escapes each quote in a string, so three never meet.
    body && `query = r"""${pretty(body)}"""`,
    `headers = {${headers.filter(Boolean).join(", ")}}`,
    `url = ${pythonString(address(path))}`,
    `with urlopen(Request(url, ${body ? "query.encode()" : "None"}, headers)) as response:`,
    "    print(json.load(response, parse_float=Decimal))\n",
  ];
  return lines.filter(Boolean).join("\n");
}

/** Fills the holder, and returns the function that shows a request in it. */
export function snippets(holder) {
  const language = select("Language", ["curl", "Python"], { change: () => show(request) });
  const withToken = element("input", { type: "checkbox", change: () => show(request) });
  const choice = checkbox("With my token", withToken);
  const code = element("pre", { tabindex: 0 });
  const copy = button("Copy", copyCode, { "aria-live": "polite" });
  let request;

  async function copyCode() {
    try {
      await navigator.clipboard.writeText(code.textContent);
      copy.textContent = "Copied";
    } catch {
      // A page that is served without TLS has no clipboard.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected";
    }
  }

  function show(latest) {
    request = latest;
    holder.hidden = !request;
    choice.hidden = !token();
    copy.textContent = "Copy";
    code.textContent = request ? (language.value === "curl" ? curl : python)(request, withToken.checked) : "";
  }

  holder.append(element("div", { class: "row spread" }, language, choice, copy), code);
  return show;
}
