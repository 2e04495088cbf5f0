// Hands options to the library as the JSON that its own `Options` are read from.

import { BackdriveError, shown } from "./errors.js";

const snakeCase = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** JSON has no infinities, and would write null, which asks for an option's default. */
function plain(option: string, key: string, value: unknown): unknown {
  if (ArrayBuffer.isView(value) && "length" in value) return Array.from(value as Float64Array);
  if (value instanceof Map) return Object.fromEntries(value);
  if (typeof value === "bigint" && Number.isSafeInteger(Number(value))) return Number(value);
  const isOpenSide = option === "bounds" && value === (key === "0" ? -Infinity : Infinity);
  if (isOpenSide) return null;
  const isLost =
    typeof value === "number" ? !Number.isFinite(value) : ["bigint", "function", "symbol"].includes(typeof value);
  if (isLost) throw new BackdriveError("Options", `\`${option}\` cannot be ${shown(value)}`);
  return value;
}

/** @internal One option's value. */
export function jsonOf(option: string, value: unknown): string {
  return JSON.stringify(value, (key, inner) => plain(option, key, inner));
}

/** @internal Refuses the first of these names of options. */
export function refuseUnknown(names: string[]): void {
  if (names.length > 0) throw new BackdriveError("Options", `unknown option \`${names[0]}\``);
}

/** @internal Only the options' own names change. The keys within them are the names of tensors. */
export function settingsOf(options: object): string {
  // The library would take its own spelling too, and one option could then be given twice.
  refuseUnknown(Object.keys(options).filter((name) => name.includes("_")));
  const fields = Object.entries(options)
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([name, value]) => `${JSON.stringify(snakeCase(name))}:${jsonOf(name, value)}`);
  return `{${fields.join(",")}}`;
}

/** How the library refuses a value of the wrong form. It names the types as Rust's serde does. */
const WRONG_FORM = /^`(?<option>\w+)`: invalid (?:type:|value:|(?=length)) ?(?<found>.*), expected (?<wanted>.*)$/s;

const WANTED: readonly [RegExp, string][] = [
  [/^u(size|\d+)$/, "a whole number from 0"],
  [/^i(size|\d+)$/, "a whole number"],
  [/^f\d+$/, "a number"],
  [/^a boolean$/, "true or false"],
  [/^a sequence$/, "a list"],
  [/^an array of length/, "a list of length"],
  [/^a map$/, "an object with an entry for each input"],
];

const FOUND: readonly [RegExp, string][] = [
  [/^(?:integer|floating point|boolean) `(.*)`$/, "$1"],
  [/^string /, "the string "],
  [/^sequence$/, "a list"],
  [/^length /, "a list of length "],
  [/^map$/, "an object"],
];

function translated(text: string, terms: readonly [RegExp, string][]): string {
  const term = terms.find(([pattern]) => pattern.test(text));
  return term ? text.replace(...term) : text;
}

/** @internal Rewords such a refusal, and leaves any other message as it is. */
export function inJavaScriptTerms(message: string): string {
  const { option, found, wanted } = WRONG_FORM.exec(message)?.groups ?? {};
  if (!option || !found || !wanted) return message;
  const example = wanted === "a map" ? `\n  for example {image: ${option === "bounds" ? "[0, 1]" : "0.1"}}` : "";
  return `\`${option}\` has ${translated(found, FOUND)} where it needs ${translated(wanted, WANTED)}${example}`;
}
