// JSON whose numbers keep every digit: each is held as its own text, in a JSON.rawJSON.

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

export const isSupported = "rawJSON" in JSON;
export const isNumber = (value) => JSON.isRawJSON(value);
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));

/** Text that is no number stays text, so that the server says what is wrong with it. */
export const numberFrom = (text) => (NUMBER.test(text.trim()) ? JSON.rawJSON(text.trim()) : text);

/** For sizes and counts, never for what is shown. */
export const approximate = (value) => (isNumber(value) ? Number(value.rawJSON) : 0);

export const pretty = (value) => JSON.stringify(value, null, 2);
