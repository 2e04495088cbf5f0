// The visitor's model, and the job that is running on it.

import { type DeviceChoice, type LoadOptions, load, type Model, type TensorInfo, toImageData } from "backdrive";
import { blamed, Failure } from "./failure.js";
import { type Finished, framed, type Job, perform, type View } from "./jobs.js";

export type Preprocessing = Pick<LoadOptions, "pixelMax" | "mean" | "std">;

export interface ModelSummary {
  name: string;
  parameters: number;
  inputs: string;
  outputs: string;
  /** Those that the model computes. */
  tensors: string[];
  notices: readonly string[];
}

export interface Listener {
  onProgress(share: number): void;
  onView(view: View): void;
  onNotice(text: string): void;
}

let loaded: Model | undefined;
let isStopped = false;

function currentModel(): Model {
  if (!loaded) throw new Failure("model", "Load a model first.");
  return loaded;
}

function listed(tensors: readonly TensorInfo[]): string {
  return tensors
    .map(({ name, shape }) => `${name} [${shape?.map((length) => length ?? "?").join(", ") ?? "?"}]`)
    .join(", ");
}

/**
 * Lets `work` call the page back, and ends only when the page has taken the last call. A callback has a message channel
 * of its own, so the result could otherwise overtake it, and be painted over by an earlier view.
 */
async function afterCallbacks<T>(work: (sent: (call: unknown) => void) => Promise<T>): Promise<T> {
  let latest: unknown;
  try {
    return await work((call) => {
      latest = call;
    });
  } finally {
    await latest;
  }
}

export function loadModel(
  source: File[] | string,
  preprocessing: Preprocessing,
  onBytes: (done: number) => void,
): Promise<ModelSummary> {
  return blamed({ Options: "preprocess" }, async () => {
    loaded?.dispose();
    loaded = undefined;
    loaded = await afterCallbacks((sent) =>
      load(source, { ...preprocessing, progress: ({ done }) => void sent(onBytes(done)), notice() {} }),
    );
    const { name, parameters, inputs, outputs, tensorNames, notices } = loaded;
    return {
      name,
      parameters,
      inputs: listed(inputs),
      outputs: listed(outputs),
      tensors: tensorNames.slice(inputs.length),
      notices,
    };
  });
}

export function preview(picture: ImageData, notice: (text: string) => void): Promise<View> {
  return blamed({ Options: "preprocess" }, async () => {
    const model = currentModel();
    const sample = await afterCallbacks((sent) => framed(model, picture, (text) => sent(notice(text))));
    const image = toImageData(model.toPicture(sample));
    return { panels: [{ image, caption: "What the model sees" }], text: "Choose a job and run it." };
  });
}

export function runJob(
  job: Job,
  picture: ImageData | undefined,
  device: DeviceChoice,
  listener: Listener,
): Promise<Finished> {
  isStopped = false;
  return afterCallbacks((sent) =>
    perform(job, {
      model: currentModel(),
      picture,
      device,
      show: (view) => sent(listener.onView(view)),
      notice: (text) => sent(listener.onNotice(text)),
      progress: ({ done, total }) => {
        if (total > 0) sent(listener.onProgress(done / total));
        return isStopped ? "stop" : undefined;
      },
    }),
  );
}

/** The job ends with its result so far. */
export function stopJob(): void {
  isStopped = true;
}
