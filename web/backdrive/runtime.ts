// Starts the WebAssembly module, and stands between it and the caller.

import { BackdriveError, type ErrorKind } from "./errors.js";
import instantiate, { start } from "./generated/backdrive.js";
import { inJavaScriptTerms } from "./settings.js";

/** Node's modules are asked for at run time, so that a bundler never sees them. */
export const node = typeof globalThis.process?.getBuiltinModule === "function" ? globalThis.process : undefined;

let started: Promise<void> | undefined;

/** Why the module has stopped for good, if it has. WebAssembly cannot unwind, so its state is then unknown. */
let fatal: BackdriveError | undefined;

/** How to reject each call that is under way. The module would never settle them after it has stopped. */
const pending = new Set<(error: BackdriveError) => void>();

function makeError(kind: ErrorKind, message: string): BackdriveError {
  return new BackdriveError(kind, kind === "Options" ? inJavaScriptTerms(message) : message);
}

function stopForGood(kind: ErrorKind, message: string): void {
  fatal ??= new BackdriveError(kind, `${message}\n  backdrive has stopped; load the page or the worker again`);
  for (const reject of pending) reject(fatal);
}

async function startModule(): Promise<void> {
  const url = new URL("./generated/backdrive_bg.wasm", import.meta.url);
  try {
    const bytes = node && url.protocol === "file:" && node.getBuiltinModule("node:fs/promises").readFile(url);
    await instantiate({ module_or_path: bytes || url });
  } catch (cause) {
    started = undefined;
    const wayOut = "serve that file beside the script; the engine must have WebAssembly SIMD";
    throw new BackdriveError("File", `${url} cannot be started: ${cause}\n  ${wayOut}`, { cause });
  }
  start(makeError, stopForGood);
}

/** Makes a call into the module, which is started first if need be. */
export async function call<T>(work: () => T | Promise<T>): Promise<T> {
  started ??= startModule();
  await started;
  const { promise: stopped, reject } = rejectable();
  pending.add(reject);
  try {
    return await Promise.race([stopped, Promise.resolve().then(() => callNow(work))]);
  } finally {
    pending.delete(reject);
  }
}

/** Makes a call that does not wait, into the module that has been started. */
export function callNow<T>(work: () => T): T {
  if (fatal) throw fatal;
  try {
    return work();
  } catch (error) {
    throw fatal ?? error;
  }
}

/** Frees an object of the module's, unless the module has stopped. */
export function free(object: { free(): void } | undefined): void {
  if (!fatal) object?.free();
}

function rejectable(): { promise: Promise<never>; reject: (error: BackdriveError) => void } {
  let reject: (error: BackdriveError) => void = () => {};
  const promise = new Promise<never>((_, rejectPromise) => {
    reject = rejectPromise;
  });
  return { promise, reject };
}
