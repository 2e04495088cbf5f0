import { BackdriveError } from "./errors.js";
import * as native from "./generated/backdrive.js";
import { Model } from "./model.js";
import type { LoadOptions } from "./options.js";
import { call, free } from "./runtime.js";
import { settingsOf } from "./settings.js";
import { type Files, filesOf, type Source } from "./sources.js";
import { checkSignal, warn } from "./watch.js";

/** The library's refusal for want of one of the `missing` files, with the advice that suits their source. */
function withAdvice(error: unknown, { name, adviceIfMissing }: Files, missing: string[]): unknown {
  if (!adviceIfMissing || !(error instanceof BackdriveError) || error.kind !== "File") return error;
  const path = missing.find((path) => error.message.includes(`its data are in \`${path}\``));
  if (!path) return error;
  return new BackdriveError("File", `${name} keeps weights in \`${path}\`, which was not given\n  ${adviceIfMissing}`);
}

/**
 * Loads a model from its bytes, a URL, a list of files, or "hf:OWNER/NAME" on the Hugging Face hub. Weights that an
 * ONNX file keeps beside it are fetched too. In Node, a text that is no URL is a path. `progress` counts bytes.
 */
export async function load(source: Source, options: LoadOptions = {}): Promise<Model> {
  const { hub, progress, notice, signal, ...preprocessing } = options;
  const settings = settingsOf(preprocessing);
  checkSignal(signal);
  const stopping = new AbortController();
  const files = filesOf(source, hub ?? {}, {
    signal: signal ? AbortSignal.any([signal, stopping.signal]) : stopping.signal,
    progress: (bytes) => {
      if (progress?.(bytes) === "stop") stopping.abort(new BackdriveError("File", "the download was stopped"));
    },
  });
  signal?.throwIfAborted();
  const loader = await call(() => new native.Loader(files.name, files.onnx, files.isAlone, settings));
  const missing: string[] = [];
  try {
    // The library decides which files it reads, and it cannot wait. So it is tried again once it has those that it lacked.
    for (;;) {
      const outcome = await call(() => loader.attempt());
      if (outcome instanceof native.Model) {
        const model = new Model(outcome);
        for (const text of model.notices) (notice ?? warn)(text);
        return model;
      }
      for (const path of outcome) {
        const bytes = await files.read(path);
        signal?.throwIfAborted();
        if (!bytes) missing.push(path);
        await call(() => loader.add(path, bytes ?? undefined));
      }
    }
  } catch (error) {
    throw withAdvice(error, files, missing);
  } finally {
    free(loader);
  }
}
