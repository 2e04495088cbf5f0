// The forms in which arrays are given and returned.

import { BackdriveError, shown } from "./errors.js";

/** An array as a job returns it, with the last axis fastest. It holds doubles only if the job ran in float64. */
export interface Tensor {
  shape: number[];
  data: Float32Array | Float64Array;
}

/** The pixels of a canvas, such as an `ImageData`: four bytes for each, row by row. */
export interface Pixels {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8ClampedArray;
}

/** An array as a job takes it. `data` may be any typed array or a list, and a lone number has the shape `[]`. */
export type TensorLike =
  { readonly shape: ArrayLike<number>; readonly data: ArrayLike<number | bigint | boolean> } | number | bigint;

/** An array, or pixels that are to be resized and cropped as the model wants them. */
export type Input = TensorLike | Pixels;

/** Arrays by name, or one alone for a model with one input. */
export type Inputs = Readonly<Record<string, Input>> | Input;

/** @internal What the module reads. Pixels are `[height, width, 4]` in 0..1. */
export interface Given extends Tensor {
  isPicture: boolean;
}

const LARGEST_EXACT = BigInt(Number.MAX_SAFE_INTEGER) + 1n;
const LONGEST_AXIS = 2 ** 32 - 1;

/** The arrays whose every value a single holds. Others are given with all their digits. */
const NARROW = [
  "Float16Array",
  "Float32Array",
  "Int8Array",
  "Int16Array",
  "Uint8Array",
  "Uint8ClampedArray",
  "Uint16Array",
];

/** A typed array's class, which `instanceof` would miss in one from another frame. */
function typeName(data: unknown): string | undefined {
  return ArrayBuffer.isView(data) && "length" in data ? Reflect.get(data, Symbol.toStringTag) : undefined;
}

function isList(data: unknown): data is ArrayLike<unknown> {
  return Array.isArray(data) || typeName(data) !== undefined;
}

function isPixels(input: object): input is Pixels {
  return (
    "width" in input && "height" in input && "data" in input && typeof input.width === "number" && isList(input.data)
  );
}

function isTensor(input: object): input is { shape: ArrayLike<unknown>; data: ArrayLike<unknown> } {
  return "shape" in input && "data" in input && isList(input.shape) && isList(input.data);
}

/** The browser's own name for an object's class, such as "ImageBitmap". It is "Object" for a program's own. */
function builtInClass(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

function howToGive(input: unknown): string {
  const pixels = "`context.getImageData(0, 0, width, height)`";
  if (/Canvas/.test(builtInClass(input))) return `give its pixels, from ${pixels}`;
  if (/Image|Video/.test(builtInClass(input))) return `draw it on a canvas, and give the pixels from ${pixels}`;
  return "give {shape, data}, a number or an ImageData";
}

function toNumber(what: string, value: unknown): number {
  if (typeof value === "number") return value;
  if (typeof value === "boolean") return Number(value);
  if (typeof value !== "bigint") throw new BackdriveError("Input", `${what} holds ${shown(value)}, which is no number`);
  if (value > LARGEST_EXACT || value < -LARGEST_EXACT) {
    throw new BackdriveError("Input", `${what} holds ${value}, but whole numbers are exact only up to 2⁵³`);
  }
  return Number(value);
}

function toShape(what: string, lengths: ArrayLike<unknown>, values: number): number[] {
  const shape = Array.from(lengths, (length) => toNumber(`the shape of ${what}`, length));
  if (!shape.every((length) => Number.isInteger(length) && length >= 0 && length <= LONGEST_AXIS)) {
    throw new BackdriveError("Shape", `${what} has the shape [${shape.join(", ")}]\n  give each axis its length`);
  }
  if (shape.reduce((count, length) => count * length, 1) !== values) {
    throw new BackdriveError("Shape", `${what} has ${values} values, which do not fill [${shape.join(", ")}]`);
  }
  return shape;
}

/**
 * @internal Checks an array and copies it, so that the caller may change it while the job waits for its turn. `what`
 * names it in messages.
 */
export function given(what: string, input: unknown): Given {
  if (typeof input === "number" || typeof input === "bigint") return given(what, { shape: [], data: [input] });
  if (typeof input === "object" && input !== null && isPixels(input)) {
    if (!["Uint8ClampedArray", "Uint8Array"].includes(typeName(input.data) ?? "")) {
      throw new BackdriveError("Input", `the pixels of ${what} are not bytes`);
    }
    const shape = toShape(what, [input.height, input.width, 4], input.data.length);
    return { shape, data: new Float32Array(input.data).map((byte) => byte / 255), isPicture: true };
  }
  if (typeof input !== "object" || input === null || !isTensor(input)) {
    throw new BackdriveError("Input", `${what} is ${shown(input)}\n  ${howToGive(input)}`);
  }
  const shape = toShape(what, input.shape, input.data.length);
  const data = NARROW.includes(typeName(input.data) ?? "")
    ? new Float32Array(input.data as ArrayLike<number>)
    : Float64Array.from(input.data, (value) => toNumber(what, value));
  return { shape, data, isPicture: false };
}

/** @internal The same for an option that may be left out. */
export function givenIfAny(what: string, input: unknown): Given | undefined {
  return input === undefined || input === null ? undefined : given(what, input);
}

/** @internal */
export interface Named {
  name: string;
  array: Given;
}

/** @internal Each array with its name. A lone one is for the only one of the model's `inputNames`. */
export function named(inputs: unknown, inputNames: readonly string[]): Named[] {
  const isObject = typeof inputs === "object" && inputs !== null;
  if (
    isObject &&
    ["Object", "Map", "Module"].includes(builtInClass(inputs)) &&
    !isPixels(inputs) &&
    !isTensor(inputs)
  ) {
    const entries = inputs instanceof Map ? [...inputs] : Object.entries(inputs);
    return entries.map(([name, input]) => ({ name, array: given(`\`${name}\``, input) }));
  }
  const [name, ...others] = inputNames;
  if (name === undefined || others.length > 0) {
    const names = inputNames.map((each) => `\`${each}\``).join(", ");
    throw new BackdriveError("Input", `the model has the inputs ${names}\n  give an object of arrays by name`);
  }
  return [{ name, array: given(`\`${name}\``, inputs) }];
}
