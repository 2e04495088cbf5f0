// What the tests share: a page that has the package, GPUs that pose as others, and tiny ONNX files.

import { fileURLToPath } from "node:url";
import { crc32, deflateSync } from "node:zlib";
import { test as base, expect, type Page } from "@playwright/test";
import type * as Backdrive from "backdrive";

declare global {
  var backdrive: typeof Backdrive;
  /** The digit classifier, and the digits 0 to 9 as a batch. */
  var model: Backdrive.Model;
  var digits: Backdrive.Tensor;
  var seven: Backdrive.Tensor;
  /** The kind and the message of the error that a call rejects with. */
  var refusal: (call: Promise<unknown>) => Promise<string>;
}

/** A path from the top of the checkout. */
export const checkout = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** A test that also fails on any error that the page leaves uncaught. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const uncaught: Error[] = [];
    page.on("pageerror", (error) => uncaught.push(error));
    await use(page);
    expect(uncaught).toEqual([]);
  },
});

/** Runs in the page. The software adapter then claims to be hardware, and has only WebGPU's default limits. */
export function poseAsHardware(): void {
  Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { get: () => false });
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = function () {
    return requestDevice.call(this);
  };
}

/** Opens an empty page, which reaches the checkout under /checkout/, and gives it the globals above. */
export async function openPackage(page: Page): Promise<void> {
  await page.route("/checkout/**", async (route) => {
    const path = checkout(new URL(route.request().url()).pathname.replace("/checkout/", ""));
    await route.fulfill({ path }).catch(() => route.fulfill({ status: 404 }));
  });
  await openEmpty(page);
  await page.evaluate(async (entry) => {
    globalThis.backdrive = await import(entry);
    globalThis.model = await backdrive.load("/checkout/assets/digits.onnx");
    const bytes = new Uint8Array(await (await fetch("/checkout/assets/digits.u8")).arrayBuffer());
    globalThis.digits = { shape: [10, 28, 28, 1], data: Float32Array.from(bytes, (byte) => byte / 255) };
    globalThis.seven = { shape: [1, 28, 28, 1], data: digits.data.slice(7 * 784, 8 * 784) };
    globalThis.refusal = (call) =>
      call.then(
        () => "no error",
        (error) => `${error.kind ?? error.name}: ${error.message}`,
      );
  }, "/checkout/web/dist/index.js");
}

export async function openEmpty(page: Page): Promise<void> {
  await page.route("/empty", (route) => route.fulfill({ contentType: "text/html", body: "<title>empty</title>" }));
  await page.goto("/empty");
}

function varint(value: number): number[] {
  return value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))];
}

/** One field of a protobuf message: a number, a text, or a message of further fields. */
function field(number: number, ...values: (number | string | Buffer)[]): Buffer {
  if (typeof values[0] === "number") return Buffer.from([...varint(8 * number), ...varint(values[0])]);
  const body = Buffer.concat(values.map((value) => Buffer.from(value as string)));
  return Buffer.concat([Buffer.from([...varint(8 * number + 2), ...varint(body.length)]), body]);
}

/** The ONNX file of `output = x · w`, where x has these `lengths` and the one number w lies in the file `weightsFile`. */
export function scalingModel(output: string, weightsFile: string, lengths = [1, 1, 2, 2]): Buffer {
  const shape = field(2, ...lengths.map((length) => field(1, field(1, length))));
  const type = field(2, field(1, field(1, 1), shape));
  const node = field(1, field(1, "x"), field(1, "w"), field(2, output), field(4, "Mul"));
  const place = field(13, field(1, "location"), field(2, weightsFile));
  const weight = field(5, field(1, 1), field(2, 1), field(8, "w"), place, field(14, 1));
  const graph = field(7, node, weight, field(11, field(1, "x"), type), field(12, field(1, output), type));
  return Buffer.concat([field(1, 8), graph, field(8, field(2, 17))]);
}

export const THREE = Buffer.from(Float32Array.of(3).buffer);

function bigEndian(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function pngChunk(type: string, ...contents: Buffer[]): Buffer {
  const body = Buffer.concat([Buffer.from(type), ...contents]);
  return Buffer.concat([bigEndian(body.length - type.length), body, bigEndian(crc32(body))]);
}

/** The PNG file of a square of RGBA bytes. A canvas could not write the colours of its transparent pixels. */
export function pngOf(side: number, bytes: number[]): Buffer {
  const rows = Array.from({ length: side }, (_, row) => [0, ...bytes.slice(4 * side * row, 4 * side * (row + 1))]);
  const eightBitRgba = Buffer.from([8, 6, 0, 0, 0]);
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    pngChunk("IHDR", bigEndian(side), bigEndian(side), eightBitRgba),
    pngChunk("IDAT", deflateSync(Buffer.from(rows.flat()))),
    pngChunk("IEND"),
  ]);
}
