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

export function loadModel(
  source: File[] | string,
  preprocessing: Preprocessing,
  onBytes: (done: number) => void,
): Promise<ModelSummary> {
  return blamed({ Options: "preprocess" }, async () => {
    loaded?.dispose();
    loaded = undefined;
    loaded = await load(source, { ...preprocessing, progress: ({ done }) => void onBytes(done), notice() {} });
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
    const image = toImageData(model.toPicture(await framed(model, picture, notice)));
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
  return perform(job, {
    model: currentModel(),
    picture,
    device,
    show: (view) => listener.onView(view),
    notice: (text) => listener.onNotice(text),
    progress: ({ done, total }) => {
      if (total > 0) listener.onProgress(done / total);
      return isStopped ? "stop" : undefined;
    },
  });
}

/** The job ends with its result so far. */
export function stopJob(): void {
  isStopped = true;
}
