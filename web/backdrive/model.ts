import {
  given,
  givenIfAny,
  type Input,
  type Inputs,
  type Named,
  named,
  type Tensor,
  type TensorLike,
} from "./arrays.js";
import { onDevice } from "./device.js";
import { BackdriveError, shown } from "./errors.js";
import * as native from "./generated/backdrive.js";
import type {
  AttackOptions,
  CompileOptions,
  DesignOptions,
  DreamOptions,
  EvalOptions,
  ExplainMethod,
  ExplainOptions,
  GradOptions,
  JobOptions,
  Label,
  OptimizeOptions,
  StyleOptions,
  Table,
} from "./options.js";
import type { Attacked, Designed, Dreamed, Explanation, Gradients, Optimized, Styled, TensorInfo } from "./results.js";
import { Run } from "./run.js";
import { callNow, free } from "./runtime.js";
import { jsonOf, refuseUnknown, settingsOf } from "./settings.js";
import { cellsOf } from "./tables.js";
import { type Watch, warn, watched } from "./watch.js";

/** The options with a call's own argument, which the library takes as one of them. */
function withArgument<Options extends object>(options: Options, name: string, value: string): Options {
  refuseUnknown(Object.keys(options ?? {}).filter((key) => key === name));
  return { ...options, [name]: value };
}

function labelsOf(what: string, labels: ArrayLike<Label | bigint> | undefined): string | undefined {
  if (labels === undefined || labels === null) return undefined;
  if (typeof labels !== "object" || !("length" in labels)) {
    throw new BackdriveError(
      "Options",
      `\`${what}\` must be a list with a class for each sample, not ${shown(labels)}`,
    );
  }
  return jsonOf(what, Array.from(labels));
}

/**
 * A trained network with frozen weights, from {@link load}.
 *
 * In `inputs`, an array that is no input of the model is data for the goal or the bounds, and a missing batch axis is
 * added. Each call compiles its job, so a loop should use `compile`.
 */
export class Model {
  /** What messages call it. */
  readonly name: string;
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** The names of the inputs and of every tensor that is computed, in the order in which they are. */
  readonly tensorNames: readonly string[];
  /** The name of each class, if the model or its configuration gives them. */
  readonly classNames: readonly string[] | null;
  /** The number of floating-point values in the weights. */
  readonly parameters: number;
  /** What is worth knowing about the load. */
  readonly notices: readonly string[];
  #handle: native.Model | undefined;

  /** @internal */
  constructor(handle: native.Model) {
    const facts = handle.facts();
    this.#handle = handle;
    this.name = facts.name;
    this.inputs = facts.inputs;
    this.outputs = facts.outputs;
    this.tensorNames = facts.tensorNames;
    this.classNames = facts.classNames;
    this.parameters = facts.parameters;
    this.notices = facts.notices;
  }

  /** Computes the model's outputs or, with `tensors`, any tensors inside it. */
  async eval(inputs: Inputs, options: EvalOptions = {}): Promise<Record<string, Tensor>> {
    const arrays = this.#named(inputs);
    return this.#run(options, (job) => job.evaluate(arrays));
  }

  /** The gradient of `goal`, such as "sum(y)", for each input. */
  async grad(goal: string, inputs: Inputs, options: GradOptions = {}): Promise<Gradients> {
    return (await this.valueAndGrad(goal, inputs, options)).gradients;
  }

  /** The value of `goal`, and what `grad` returns. */
  async valueAndGrad(
    goal: string,
    inputs: Inputs,
    options: GradOptions = {},
  ): Promise<{ value: number; gradients: Gradients }> {
    const arrays = this.#named(inputs);
    return this.#run(withArgument(options, "goal", goal), (job) => job.gradient(arrays));
  }

  /** Changes the inputs so as to lower or raise a goal. */
  async optimize(inputs: Inputs, options: OptimizeOptions): Promise<Optimized> {
    const arrays = this.#named(inputs);
    return this.#run(options, (job) => job.optimize(arrays));
  }

  /** Compiles an optimisation to step by hand. */
  async compile(inputs: Inputs, options: CompileOptions): Promise<Run> {
    if (options && "steps" in options) {
      throw new BackdriveError("Options", "a run has no `steps`\n  give their number to `Run.step`");
    }
    const arrays = this.#named(inputs);
    let run: Run | undefined;
    try {
      return await this.#run(options, async (job) => {
        run = new Run(
          await job.compile(arrays),
          this.inputs.map(({ name }) => name),
          options.notice,
        );
        return run;
      });
    } catch (error) {
      // An abort may have come while the job was compiled.
      await run?.dispose();
      throw error;
    }
  }

  /** Looks for a small change to each sample that makes the model wrong. */
  async attack(inputs: Inputs, options: AttackOptions): Promise<Attacked> {
    const { labels, targets, mask, inputBounds, eps, ...others } = options ?? {};
    const arrays = this.#named(inputs);
    const classes = labelsOf("labels", labels);
    const aims = labelsOf("targets", targets);
    const free = givenIfAny("the mask", mask);
    const side = (index: 0 | 1) =>
      Object.entries(inputBounds ?? {}).map(([name, pair]) => ({
        name,
        array: given(`a bound of \`${name}\``, pair?.[index]),
      }));
    const lows = side(0);
    const highs = side(1);
    const radii = eps === "smallest" ? { smallest: true } : { eps };
    const found: Attacked = await this.#run({ ...others, ...radii }, (job) =>
      job.attack(arrays, classes, aims, free, lows, highs),
    );
    // The library rounds a radius to a single, and a caller looks for the number that it gave.
    const asGiven = (rounded: number) =>
      [eps].flat().find((radius) => Math.fround(Number(radius)) === rounded) ?? rounded;
    return { ...found, results: found.results.map((tally) => ({ ...tally, eps: Number(asGiven(tally.eps)) })) };
  }

  /**
   * Finds the best values of named variables under conditions, or the nearest ones to given rows. `variables` has the
   * columns name, min, max and kind, or is data to take them from.
   */
  async design(variables: Table, options: DesignOptions): Promise<Designed> {
    const { near, ...others } = options ?? {};
    const table = cellsOf("the variables", variables);
    const rows = near === undefined || near === null ? undefined : cellsOf("the rows of `near`", near);
    return this.#run(others, (job) => job.design(table, rows));
  }

  /** Shares out the credit for a class's logit among the elements of the inputs. */
  async explain(inputs: Inputs, method: ExplainMethod, options: ExplainOptions = {}): Promise<Explanation> {
    const { baselines, ...others } = options;
    const arrays = this.#named(inputs);
    const starts = this.#named(baselines ?? {});
    return this.#run(withArgument(others, "method", method), (job) => job.explain(arrays, starts));
  }

  /** Makes pictures that excite the tensor `layer`. */
  async dream(layer: string, options: DreamOptions = {}): Promise<Dreamed> {
    const { photo, ...others } = options;
    const picture = givenIfAny("the photo", photo);
    return this.#run(withArgument(others, "layer", layer), (job) => job.dream(picture));
  }

  /** Repaints the photo `content` in one or more styles. Each is pixels, or `[height, width, channels]` in 0..1. */
  async style(content: Input, styles: Input | readonly Input[], options: StyleOptions = {}): Promise<Styled> {
    const { start, weights, ...others } = options;
    const photo = given("the content", content);
    const paintings = [styles].flat().map((style) => given("a style", style));
    const shares = Float64Array.from(weights ?? paintings.map(() => 1));
    if (shares.length !== paintings.length) {
      throw new BackdriveError("Options", `there are ${shares.length} weights for ${paintings.length} styles`);
    }
    const first = start === "content" || start === "noise" ? undefined : givenIfAny("`start`", start);
    return this.#run(others, (job) => job.style(photo, paintings, shares, first, start === "noise"));
  }

  /** The array that a job makes of a picture: resized and cropped as the model's processor does it, and in 0..1. */
  frame(picture: Input, options: Pick<Watch, "notice"> & { input?: string | undefined } = {}): Tensor {
    const pixels = given("the picture", picture);
    const notices: string[] = [];
    const watcher = { report: () => true, notice: (text: string) => void notices.push(text) };
    const framed = callNow(() => this.#live().frame(this.#input(options.input), pixels, watcher));
    notices.forEach((text) => void (options.notice ?? warn)(text));
    return framed;
  }

  /**
   * The photo to save for such an array, as `[height, width, channels]`. It has the margin that the processor crops,
   * from the `original` picture or else from its own edge, so that the model sees exactly `sample` of it.
   */
  unframe(sample: TensorLike, original?: Input): Tensor {
    const framed = given("the sample", sample);
    const photo = givenIfAny("the original", original);
    return callNow(() => this.#live().unframe(framed, photo));
  }

  /** One sample of an array that is laid out as the `input` is, by default the first, as `[height, width, channels]`. */
  toPicture(array: TensorLike, options: { input?: string | undefined; sample?: number | undefined } = {}): Tensor {
    const batch = given("the array", array);
    return callNow(() => this.#live().toPicture(this.#input(options.input), batch, options.sample ?? 0));
  }

  /** Frees the weights, once the jobs that are under way have ended. A `Run` goes on working. */
  dispose(): void {
    free(this.#handle);
    this.#handle = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #live(): native.Model {
    if (!this.#handle) throw new BackdriveError("Options", `${this.name} has been disposed`);
    return this.#handle;
  }

  #input(name: string | undefined): string {
    return String(name ?? this.inputs[0]?.name);
  }

  #named(inputs: Inputs): Named[] {
    const names = this.inputs.map((input) => input.name);
    return named(inputs, names);
  }

  async #run<Options extends JobOptions, T>(options: Options, work: (job: native.Job) => Promise<T>): Promise<T> {
    const { device: choice, progress, notice, signal, ...others } = options ?? {};
    const settings = settingsOf(others);
    // The job has a share of the weights from now on, whenever the model is disposed.
    const model = callNow(() => this.#live().share());
    try {
      return await onDevice(choice, (device) =>
        watched({ progress, notice, signal }, (watcher) =>
          work(new native.Job(model, device.handle, settings, watcher)),
        ),
      );
    } finally {
      free(model);
    }
  }
}
