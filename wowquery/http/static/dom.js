// Makes elements. A string always becomes a text node, so no stored value is read as markup.

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== false) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat().filter((child) => child !== false));
  return made;
}

export const button = (text, click, attributes = {}) =>
  element("button", { type: "button", click, ...attributes }, text);

export const input = (label, attributes = {}) =>
  element("input", { "aria-label": label, autocomplete: "off", spellcheck: "false", ...attributes });

export const checkbox = (text, box) => element("label", { class: "check" }, box, text);

/** Each option is a value, or a value and its text. */
export function fill(list, options) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  list.replaceChildren(...pairs.map(([value, text]) => element("option", { value }, text)));
  return list;
}

export const select = (label, options = [], attributes = {}) =>
  fill(element("select", { "aria-label": label, ...attributes }), options);

export const captioned = (control) =>
  element("label", { class: "captioned" }, element("span", {}, control.ariaLabel), control);

export const note = (text) => element("p", { class: "note" }, text);

/** Unlike `disabled`, this leaves the keyboard's focus where it is. */
export function enable(control, enabled) {
  control.ariaDisabled = String(!enabled);
}

export const isEnabled = (control) => control.ariaDisabled !== "true";
