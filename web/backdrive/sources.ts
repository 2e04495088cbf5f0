// Where a model's files come from: memory, a URL, Node's file system or the Hugging Face hub.

import { BackdriveError, shown } from "./errors.js";
import { node } from "./runtime.js";
import type { Watch } from "./watch.js";

/** The contents of a file. */
export type Bytes = ArrayBuffer | ArrayBufferView | Blob;

/**
 * An ONNX file's bytes; the URL of one, or of a model's folder if it ends in a slash; `hf:OWNER/NAME`; or the files of
 * a model, as from a file picker.
 */
export type Source = Bytes | URL | string | ArrayLike<File>;

/** How to reach the Hugging Face hub. */
export interface Hub {
  /** The address of the hub, or of a mirror. */
  endpoint?: string | undefined;
  /** For a private or gated model. */
  token?: string | undefined;
}

/** @internal */
export interface Files {
  /** What messages call the model. */
  name: string;
  /** The ONNX file, unless the model's configuration is to decide what is read. */
  onnx: string | undefined;
  /** Whether that file stands alone, so that no configuration is looked for beside it. */
  isAlone: boolean;
  /** How to supply a file that the model needs and lacks, where the library's advice about folders does not apply. */
  adviceIfMissing?: string;
  /** A file by its path within the model's folder, or null if there is none. */
  read(path: string): Promise<Uint8Array | null>;
}

const HUB = "https://huggingface.co";
const HUB_NAME =
  /^hf:(?<repository>\w[\w.-]*\/\w[\w.-]*)(?:\/(?<onnx>(?:\w[\w.-]*\/)*\w[\w.-]*\.onnx))?(?:@(?<revision>\w[\w./-]*))?$/;

/** No object in WebAssembly's memory can be larger. */
const MOST_BYTES = 2 ** 31 - 1;

/** @internal */
export function filesOf(source: Source, hub: Hub, watch: Watch): Files {
  if (typeof source === "string" && source.startsWith("hf:")) return onHub(source, hub, watch);
  if (typeof source === "string" || source instanceof URL) return atUrl(source, watch);
  if (source instanceof Blob || source instanceof ArrayBuffer || ArrayBuffer.isView(source)) {
    const name = source instanceof File ? source.name : "the model";
    const read = async (path: string) => (path === name ? bytesOf(name, source) : null);
    const adviceIfMissing =
      "give that file together with the model, in a list of `File`s, or load the model by its URL";
    return { name, onnx: name, isAlone: true, adviceIfMissing, read };
  }
  const files = Array.from(source ?? []);
  if (files.length === 0 || !files.every((file) => file instanceof File)) {
    const wayOut = 'give bytes, a URL, a list of files or "hf:OWNER/NAME"';
    throw new BackdriveError("File", `a model cannot be loaded from ${shown(source)}\n  ${wayOut}`);
  }
  return picked(files);
}

function checkSize(name: string, bytes: number): void {
  if (bytes > MOST_BYTES) throw new BackdriveError("Limit", `${name} is above WebAssembly's limit of 2 GiB for a file`);
}

async function bytesOf(name: string, contents: Bytes): Promise<Uint8Array> {
  checkSize(name, contents instanceof Blob ? contents.size : contents.byteLength);
  if (contents instanceof Blob) return new Uint8Array(await contents.arrayBuffer());
  if (contents instanceof ArrayBuffer) return new Uint8Array(contents);
  return new Uint8Array(contents.buffer, contents.byteOffset, contents.byteLength);
}

function picked(files: File[]): Files {
  // A folder that was picked whole gives paths that begin with its own name.
  const pathOf = (file: File) => file.webkitRelativePath?.replace(/^[^/]*\//, "") || file.name;
  const byPath = new Map(files.map((file) => [pathOf(file), file]));
  const paths = [...byPath.keys()];
  const candidates = paths.length === 1 ? paths : paths.filter((path) => path.toLowerCase().endsWith(".onnx"));
  if (candidates.length > 1) {
    throw new BackdriveError("File", `there are several ONNX files: ${candidates.join(", ")}\n  give only one of them`);
  }
  const [onnx] = candidates;
  return {
    name: onnx ?? (files[0]?.webkitRelativePath?.split("/")[0] || "the model's files"),
    onnx,
    isAlone: onnx !== undefined && !paths.some((path) => path.endsWith(".json")),
    adviceIfMissing: "choose that file together with the model",
    read: async (path) => {
      const file = byPath.get(path);
      return file ? bytesOf(path, file) : null;
    },
  };
}

/** Each step of a path is escaped, so that a name in a model's file cannot lead to another folder or host. */
function within(folder: URL, path: string): URL {
  const steps = path.split("/");
  if (steps.includes("..") || steps.includes(""))
    throw new BackdriveError("File", `\`${path}\` is outside the model's folder`);
  return new URL(steps.map(encodeURIComponent).join("/"), folder);
}

function resolved(address: string | URL): URL {
  if (node && !globalThis.location && typeof address === "string" && !/^[a-z][a-z\d+.-]+:/i.test(address)) {
    return node.getBuiltinModule("node:url").pathToFileURL(address);
  }
  const base = globalThis.document?.baseURI ?? globalThis.location?.href;
  if (!URL.canParse(address, base)) throw new BackdriveError("File", `${shown(address)} is no URL`);
  return new URL(address, base);
}

function atUrl(address: string | URL, watch: Watch): Files {
  const url = resolved(address);
  if (url.pathname.endsWith("/")) {
    return {
      name: url.pathname,
      onnx: undefined,
      isAlone: false,
      read: (path) => download(within(url, path), {}, watch),
    };
  }
  // A `blob:` or `data:` URL has no folder, and no name of its own.
  const hasFolder = URL.canParse(".", url);
  const name = hasFolder ? url.pathname.slice(url.pathname.lastIndexOf("/") + 1) : "the model";
  const read = async (path: string) => {
    if (path !== name) return hasFolder ? download(within(url, path), {}, watch) : null;
    const bytes = await download(url, {}, watch);
    if (!bytes) throw new BackdriveError("File", `${label(url)} does not exist`);
    return bytes;
  };
  return { name, onnx: name, isAlone: true, read };
}

function onHub(name: string, hub: Hub, watch: Watch): Files {
  const { repository, onnx, revision = "main" } = HUB_NAME.exec(name)?.groups ?? {};
  if (!repository) {
    throw new BackdriveError("File", `${name} is no name on the hub\n  one looks like hf:timm/resnet18.a1_in1k`);
  }
  const endpoint = (hub.endpoint ?? HUB).replace(/\/$/, "");
  const folder = resolved(`${endpoint}/${repository}/resolve/${encodeURIComponent(revision)}/`);
  const headers: Record<string, string> = hub.token ? { Authorization: `Bearer ${hub.token}` } : {};
  return { name, onnx, isAlone: false, read: (path) => download(within(folder, path), headers, watch) };
}

/** A URL without its query, which may hold a key. */
function label(url: URL): string {
  return url.href.replace(/[?#].*/s, "").slice(0, 200);
}

async function download(url: URL, headers: Record<string, string>, watch: Watch): Promise<Uint8Array | null> {
  try {
    if (node && url.protocol === "file:") return await readFromDisk(node, url);
    const response = await fetch(url, { headers, signal: watch.signal ?? null });
    if (response.ok) return await bodyOf(response, label(url), watch);
    await response.body?.cancel();
    if (response.status === 404) return null;
    const isRefused = response.status === 401 || response.status === 403;
    const wayOut = isRefused ? "check the name; a private or gated model on the hub needs a token" : "try again later";
    throw new BackdriveError("File", `${label(url)} cannot be fetched: the status is ${response.status}\n  ${wayOut}`);
  } catch (cause) {
    watch.signal?.throwIfAborted();
    if (cause instanceof BackdriveError) throw cause;
    const wayOut = "check the address and the network; a server of another origin must allow this one";
    throw new BackdriveError("File", `${label(url)} cannot be fetched: ${cause}\n  ${wayOut}`, { cause });
  }
}

async function readFromDisk(process: NonNullable<typeof node>, url: URL): Promise<Uint8Array | null> {
  try {
    return await process.getBuiltinModule("node:fs/promises").readFile(url);
  } catch (cause) {
    if ((cause as { code?: string }).code === "ENOENT") return null;
    throw new BackdriveError("File", `${label(url)} cannot be read: ${cause}`, { cause });
  }
}

async function bodyOf(response: Response, name: string, watch: Watch): Promise<Uint8Array> {
  const declared = Number(response.headers.get("Content-Length"));
  const reader = response.body?.getReader();
  const pieces: Uint8Array[] = [];
  let done = 0;
  try {
    checkSize(name, declared);
    for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
      pieces.push(piece.value);
      done += piece.value.length;
      checkSize(name, done);
      // The declared length of a compressed response is not that of the file.
      watch.progress?.({ done, total: done <= declared ? declared : 0 });
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
  const bytes = new Uint8Array(done);
  let filled = 0;
  for (const piece of pieces) {
    bytes.set(piece, filled);
    filled += piece.length;
  }
  return bytes;
}
