// Where jobs run.

import { BackdriveError } from "./errors.js";
import * as native from "./generated/backdrive.js";
import { call, callNow } from "./runtime.js";
import { settingsOf } from "./settings.js";
import { type Watch, warn } from "./watch.js";

/** "gpu" is WebGPU, a software adapter included. "auto" is a hardware GPU where that pays, and else the CPU path. */
export type DeviceChoice = "auto" | "gpu" | "cpu";

export type DeviceLike = DeviceChoice | Device;

export interface DeviceOptions extends Pick<Watch, "notice"> {
  /** "f16" is for a GPU that has it; any other device gives a notice and uses "f32". "f64" gives the CPU path. */
  precision?: "f32" | "f16" | "f64" | undefined;
  /** The most bytes that one compiled job may take. */
  maxMemory?: number | undefined;
}

/** What a job runs on. */
export interface DeviceInfo {
  /** The adapter's name, or the CPU path's instruction set. */
  name: string;
  kind: "cpu" | "gpu" | "software-gpu";
  /** The precision that jobs really get. */
  precision: "f32" | "f16" | "f64";
  /** Why "auto" took the CPU path, if it did. */
  whyNoGpu: string | null;
}

/** A GPU or the CPU path, with the settings that jobs run under. See {@link openDevice}. */
export class Device {
  /** @internal */
  readonly handle: native.Device;

  /** @internal */
  constructor(handle: native.Device) {
    this.handle = handle;
  }

  /** It changes if "auto" gives up a GPU that has failed the check of its kernels. */
  get info(): DeviceInfo {
    return callNow(() => this.handle.info());
  }
}

/** Opens a device of its own. Jobs that name theirs by a word share one. */
export async function openDevice(device: DeviceChoice = "auto", options: DeviceOptions = {}): Promise<Device> {
  const { notice, ...others } = options ?? {};
  const settings = settingsOf({ ...others, device });
  const opened = new Device(await call(() => native.Device.open(settings)));
  const { name, precision } = opened.info;
  if (others.precision && others.precision !== precision) {
    (notice ?? warn)(`${name} has no ${others.precision}, so its jobs run in ${precision}`);
  }
  return opened;
}

const shared = new Map<DeviceChoice, Promise<Device>>();

/** @internal Runs `work` on a device. A shared one that fails is forgotten, so that the next job opens another. */
export async function onDevice<T>(choice: DeviceLike | undefined, work: (device: Device) => Promise<T>): Promise<T> {
  const wanted = choice ?? "auto";
  if (wanted instanceof Device) return work(wanted);
  const earlier = shared.get(wanted);
  const isUsable = await earlier?.then((device) => !callNow(() => device.handle.isLost())).catch(() => false);
  if (!isUsable && shared.get(wanted) === earlier) shared.set(wanted, openDevice(wanted));
  const device = await shared.get(wanted);
  if (!device) throw new BackdriveError("Internal", "no device is open");
  return work(device);
}
