// The page's end of the worker, in which all jobs run, and the choice of their device.

import type { DeviceChoice, DeviceInfo } from "backdrive";
import { wrap } from "comlink";
import { byId, setError, setText } from "./dom.js";
import type { Failure } from "./worker/failure.js";
import type { Engine } from "./worker/index.js";

const worker = new Worker(new URL("./worker/index.ts", import.meta.url), { type: "module" });
worker.addEventListener("error", (event) =>
  setError("device", `The worker has failed: ${event.message ?? "it did not load"}`),
);

export const engine = wrap<Engine>(worker);

export const deviceField = byId("device", HTMLSelectElement);

export function chosenDevice(): DeviceChoice {
  return deviceField.value as DeviceChoice;
}

export function showDevice({ name, kind, whyNoGpu }: DeviceInfo): void {
  const automatic = whyNoGpu ?? "it is the fastest here";
  const reason = chosenDevice() === "auto" ? automatic : "you chose it";
  setText(
    "device-in-use",
    `Running on ${name}${kind === "software-gpu" ? ", a software adapter" : ""}, because ${reason}.`,
  );
  setError("device", "");
}

/** Shows a failure beside the field that caused it, or else beside `otherwise`. */
export function showFailure(error: unknown, otherwise: string): void {
  const { field, message } = error as Partial<Failure>;
  setError(field ?? otherwise, message ?? String(error));
  if (field === "device") {
    setText("device-in-use", "");
    const cause = message?.split("\n")[0];
    setError(otherwise, `This device cannot be used: ${cause}\nChoose another at the foot of the page.`);
  }
}
