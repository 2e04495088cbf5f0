import { given, type Input, type Tensor } from "./arrays.js";
import type { DeviceInfo } from "./device.js";
import { BackdriveError, shown } from "./errors.js";
import type * as native from "./generated/backdrive.js";
import { type Canvas, draw } from "./pictures.js";
import { call, free } from "./runtime.js";
import { checkSignal, type Watch, watched } from "./watch.js";

function checkNumbers(values: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(values)) {
    if (typeof value !== "number") throw new BackdriveError("Options", `${name} must be a number, not ${shown(value)}`);
  }
}

/** An input may hold flattened pictures. A computed tensor of such a shape more likely holds scores. */
function checkHoldsPictures(name: string, { shape }: Tensor): void {
  if (shape.length === 4) return;
  const wayOut = "`read` it, and give `draw` its data with the shape [height, width, channels]";
  throw new BackdriveError(
    "Shape",
    `\`${name}\` has shape [${shape.join(", ")}], which is no batch of pictures\n  ${wayOut}`,
  );
}

/**
 * A compiled optimisation, from `Model.compile`. Its state stays on the device until it is disposed.
 *
 * Arrays, the learning rate, bounds and radii can change between steps without compiling again. Calls take their turns
 * in the order in which they were made.
 */
export class Run {
  /** What it runs on. */
  readonly device: DeviceInfo;
  readonly #handle: native.Run;
  readonly #inputNames: readonly string[];
  readonly #notice: Watch["notice"];
  readonly #disposal = new AbortController();
  #latestCall: Promise<unknown> = Promise.resolve();
  #stepsTaken = 0;

  /** @internal */
  constructor(handle: native.Run, inputNames: readonly string[], notice: Watch["notice"]) {
    this.#inputNames = inputNames;
    this.#handle = handle;
    this.#notice = notice;
    this.device = handle.device();
  }

  /** The number of steps that the calls so far have finished. */
  get stepsTaken(): number {
    return this.#stepsTaken;
  }

  /** Takes `count` steps. After an abort the run is intact, and `stepsTaken` tells how far it came. */
  async step(count = 1, watch: Watch = {}): Promise<void> {
    if (!Number.isInteger(count) || count < 0 || count >= 2 ** 32) {
      throw new BackdriveError("Options", `the number of steps must be a whole number from 0, not ${shown(count)}`);
    }
    checkSignal(watch.signal);
    const signal = watch.signal ? AbortSignal.any([watch.signal, this.#disposal.signal]) : this.#disposal.signal;
    const options = { ...watch, notice: watch.notice ?? this.#notice, signal };
    await this.#inTurn((run) => watched(options, (watcher) => run.step(count, watcher)));
  }

  /**
   * A copy of an input as it now is, or at its best with `keepBest`. `name` may also be an output or any other tensor of
   * the model, which is then computed at those inputs.
   */
  read(name: string): Promise<Tensor> {
    return this.#inTurn((run) => run.read(String(name)));
  }

  /** Draws one sample of an input that holds pictures, or of a computed tensor with four axes, as it now is. */
  async draw(name: string, canvas: Canvas, sample = 0): Promise<void> {
    checkNumbers({ "the sample": sample });
    const picture = await this.#inTurn(async (run) => {
      if (!this.#inputNames.includes(name)) checkHoldsPictures(name, await run.read(String(name)));
      return run.picture(String(name), sample);
    });
    draw(picture, canvas);
  }

  /** The goal's value before each step so far. */
  losses(): Promise<Float32Array> {
    return this.#inTurn((run) => run.losses());
  }

  /** Whether every sample that is not retired has met the `tolerance`. */
  settled(): Promise<boolean> {
    return this.#inTurn((run) => run.settled());
  }

  /**
   * The independent samples that have met a NaN or an infinity, and stay at their last finite point. The others go on.
   * Steps and reads reject until this call has named them.
   */
  retired(): Promise<number[]> {
    return this.#inTurn((run) => run.retired());
  }

  /**
   * Replaces an input, or an array that the goal or the bounds read, by one of the same shape. An input that is free to
   * change gets this as its new start, around which its radii then lie.
   */
  async set(name: string, input: Input): Promise<void> {
    const array = given(`\`${name}\``, input);
    const watch = { notice: this.#notice };
    await this.#inTurn((run) => watched(watch, (watcher) => run.set(String(name), array, watcher)));
  }

  /** Sets the learning rate for the steps to come. */
  async setLr(lr: number): Promise<void> {
    checkNumbers({ "the learning rate": lr });
    await this.#inTurn((run) => run.setLr(lr));
  }

  /** Changes bounds that were compiled as numbers. */
  async setBounds(name: string, low: number, high: number): Promise<void> {
    checkNumbers({ "the lower bound": low, "the upper bound": high });
    await this.#inTurn((run) => run.setBounds(String(name), low, high));
  }

  /** Changes a radius that was compiled with `linf`. */
  async setLinf(name: string, radius: number): Promise<void> {
    checkNumbers({ "the radius": radius });
    await this.#inTurn((run) => run.setLinf(String(name), radius));
  }

  /** Changes a radius that was compiled with `l2`. */
  async setL2(name: string, radius: number): Promise<void> {
    checkNumbers({ "the radius": radius });
    await this.#inTurn((run) => run.setL2(String(name), radius));
  }

  /** Starts again from the arrays as they were last given, with a fresh optimiser and no losses. */
  restart(): Promise<void> {
    return this.#inTurn((run) => run.restart());
  }

  /** Frees the run's memory, a GPU's included. Steps that are under way are abandoned, and later calls reject. */
  async dispose(): Promise<void> {
    if (!this.#disposal.signal.aborted) {
      this.#disposal.abort(new BackdriveError("Options", "the run has been disposed"));
      this.#latestCall = this.#latestCall.then(() => free(this.#handle));
    }
    await this.#latestCall;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  #inTurn<T>(work: (run: native.Run) => T | Promise<T>): Promise<T> {
    const outcome = this.#latestCall.then(() => {
      this.#disposal.signal.throwIfAborted();
      return call(async () => {
        try {
          return await work(this.#handle);
        } finally {
          this.#stepsTaken = this.#handle.stepsTaken();
        }
      });
    });
    this.#latestCall = outcome.catch(() => {});
    return outcome;
  }
}
