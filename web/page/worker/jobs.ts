// The four jobs on a visitor's model, each from its fields to the pictures and the words that the page shows.

import {
  BackdriveError,
  type DeviceChoice,
  type DeviceInfo,
  type ExplainMethod,
  type Model,
  type Progress,
  type Tensor,
  toImageData,
} from "backdrive";
import { changeBetween, heatMap } from "./colours.js";
import { type Blame, blamed, Failure } from "./failure.js";

type Optimize = { kind: "optimize"; goal: string; maximize: boolean; steps: number };
type Attack = { kind: "attack"; levels: number; target: string | undefined; steps: number };
type Explain = { kind: "explain"; method: ExplainMethod; target: string | undefined };
type Dream = { kind: "dream"; layer: string; channel: number | undefined; intoPicture: boolean; steps: number };
export type Job = Optimize | Attack | Explain | Dream;

export interface View {
  panels: { image: ImageData; caption: string }[];
  losses?: Float32Array;
  text?: string;
}

export interface Finished {
  view: View;
  /** What is saved. */
  result: ImageData;
  device: DeviceInfo;
}

export interface Setting {
  model: Model;
  picture: ImageData | undefined;
  device: DeviceChoice;
  show(view: View): void;
  notice(text: string): void;
  progress(progress: Progress): "stop" | undefined;
}

/** The time between two pictures of a running optimisation. */
const FRAME_MS = 50;

/** Only integrated gradients tell what counts for a class from what counts against it. */
const HEAT_CAPTIONS: Record<ExplainMethod, string> = {
  saliency: "Brighter parts matter more, for the class or against it",
  smoothgrad: "Brighter parts matter more, for the class or against it",
  "integrated-gradients": "Orange parts count for the class, and blue ones against it",
  "grad-cam": "Brighter parts count more for the class. What counts against it is not shown",
};

export function perform(job: Job, setting: Setting): Promise<Finished> {
  const always: Blame = { Model: "model", Unsupported: "model" };
  switch (job.kind) {
    case "optimize":
      return blamed({ ...always, Goal: "goal", UnknownTensor: "goal", Shape: "goal", NonFinite: "goal" }, () =>
        optimize(job, setting),
      );
    case "attack":
      return blamed({ ...always, ...(job.target && { Options: "target", Input: "target" }) }, () =>
        attack(job, setting),
      );
    case "explain":
      return blamed({ ...always, ...(job.target && { Options: "class", Input: "class" }) }, () =>
        explain(job, setting),
      );
    case "dream": {
      const field = job.channel === undefined ? "tensor" : "channel";
      return blamed(
        { ...always, UnknownTensor: "tensor", Shape: field, Options: field, Goal: "tensor", Input: "tensor" },
        () => dream(job, setting),
      );
    }
  }
}

function pictureOf({ picture }: Setting): ImageData {
  if (!picture) throw new Failure(undefined, "This job needs a picture. Choose one under “2. Picture”.");
  return picture;
}

/** The picture as the model's input. */
export function framed(model: Model, picture: ImageData, notice: (text: string) => void): Promise<Tensor> {
  // Any picture is resized for an input with four axes. If another input does not fit, the model is the cause.
  const field = model.inputs.some(({ shape }) => shape?.length === 4) ? "picture" : "model";
  return blamed({ Shape: field, Input: field }, () => model.frame(picture, { notice }));
}

/** The same with the 256 levels that a saved picture has. */
async function startOf(setting: Setting): Promise<Tensor> {
  return inBytes(await framed(setting.model, pictureOf(setting), setting.notice));
}

function inBytes({ shape, data }: Tensor): Tensor {
  return { shape, data: data.map((value) => Math.round(255 * value) / 255) };
}

/** The model's one input, or a refusal: the page has only a picture to give. */
function inputName({ inputs }: Model): string {
  const [first, ...others] = inputs;
  if (!first || others.length > 0) {
    throw new Failure(
      "model",
      `This page feeds one picture, but the model has ${inputs.length} inputs. The package takes any number.`,
    );
  }
  return first.name;
}

function classText(model: Model, number: number | null | undefined): string {
  const name = model.classNames?.[number ?? -1];
  if (number === null || number === undefined) return "no class";
  return name === undefined ? `class ${number}` : `“${name}” (${number})`;
}

function changeOfClass(model: Model, before: number | null | undefined, after: number | null | undefined): string {
  if (before === after) return `The model still reads ${classText(model, before)}.`;
  return `The model read ${classText(model, before)}, and now reads ${classText(model, after)}.`;
}

/** The names of the functions and arrays in a goal, without their quotes. */
function namesIn(goal: string): string[] {
  return Array.from(goal.matchAll(/(["'])(.*?)\1|[\w.]+/g), ([word, , quoted]) => quoted ?? word);
}

/** Whether the model's one output scores classes. Its shape cannot tell, since an embedding has the same. */
function isClassifier({ outputs, classNames }: Model, goal: string): boolean {
  const [output, ...others] = outputs;
  if (!output || others.length > 0 || (output.shape?.length ?? 2) > 2) return false;
  const hasClassLoss = namesIn(goal).some((name) => ["cross_entropy", "margin"].includes(name));
  return classNames !== null || hasClassLoss || /logit|prob|softmax/i.test(output.name);
}

/** The class that the model reads, by the library's rules, which an explanation reports. None if it cannot tell. */
async function classOf(input: Tensor, { model, device }: Setting): Promise<number | undefined> {
  try {
    return (await model.explain(input, "saliency", { device, notice() {} })).classes[0];
  } catch (error) {
    if (error instanceof BackdriveError) return undefined;
    throw error;
  }
}

function beforeAndAfter(model: Model, before: Tensor, after: Tensor): View["panels"] {
  const start = model.toPicture(before);
  const end = model.toPicture(after);
  const change = changeBetween(start, end);
  return [
    { image: toImageData(start), caption: "Before" },
    { image: change.image, caption: `Change, up to ${Math.round(255 * change.largest)} of 255` },
    { image: toImageData(end), caption: "After" },
  ];
}

async function optimize({ goal, maximize, steps }: Optimize, setting: Setting): Promise<Finished> {
  const { model, device, notice, progress, show } = setting;
  const name = inputName(model);
  const start = await startOf(setting);
  const aim = maximize ? { maximize: goal } : { minimize: goal };
  // The library refuses an array that nothing reads.
  const readsOriginal = namesIn(goal).includes("original") && !model.tensorNames.includes("original");
  const arrays = { [name]: start, ...(readsOriginal && { original: start }) };
  const run = await model.compile(arrays, { ...aim, bounds: { [name]: [0, 1] }, device, notice });
  try {
    let stride = 1;
    while (run.stepsTaken < steps && progress({ done: run.stepsTaken, total: steps }) !== "stop") {
      const begin = performance.now();
      await run.step(Math.min(stride, steps - run.stepsTaken));
      show({ panels: beforeAndAfter(model, start, await run.read(name)), losses: await run.losses() });
      stride = performance.now() - begin < FRAME_MS ? stride + 1 : Math.ceil(stride / 2);
    }
    // The value is that of the picture as it is saved. One more step computes it.
    const losses = await run.losses();
    const end = inBytes(await run.read(name));
    await run.set(name, end);
    await run.step(1);
    const values = await run.losses();
    const course = `from ${values[0]?.toPrecision(3)} to ${values.at(-1)?.toPrecision(3)}`;
    let text = `In ${losses.length} steps of ${maximize ? "maximising" : "minimising"}, the goal went ${course}.`;
    if (isClassifier(model, goal)) {
      const before = await classOf(start, setting);
      const after = await classOf(end, setting);
      if (before !== undefined && after !== undefined) text += ` ${changeOfClass(model, before, after)}`;
    }
    const result = toImageData(model.unframe(end, setting.picture));
    return { view: { panels: beforeAndAfter(model, start, end), losses, text }, result, device: run.device };
  } finally {
    await run.dispose();
  }
}

async function attack({ levels, target, steps }: Attack, setting: Setting): Promise<Finished> {
  const { model, device, notice, progress } = setting;
  const name = inputName(model);
  const start = await startOf(setting);
  const found = await model.attack(start, {
    eps: levels / 255,
    eightBit: true,
    target,
    steps,
    device,
    notice,
    progress,
  });
  const end = found.adversarial[name];
  const [tally] = found.results;
  if (!end || !tally || found.clean.length === 0)
    throw new Failure(undefined, "The attack was stopped before it had a result.");
  // The report has the target's number, however it was spelt.
  const aim = found.report.target as number | null;
  if (target !== undefined && aim === found.clean[0]) {
    throw new Failure("target", `The model already reads ${classText(model, aim)}. Choose another target, or none.`);
  }
  const hasSucceeded = target === undefined ? tally.robustCorrect === 0 : tally.onTarget === 1;
  const wanted = target === undefined ? "another class" : `its target, ${classText(model, aim)}`;
  const shortfall = found.report.interrupted
    ? "The attack was stopped before it reached"
    : "Within this limit, the attack did not reach";
  const verdict = hasSucceeded ? "The attack succeeded." : `${shortfall} ${wanted}.`;
  const text = `${verdict} ${changeOfClass(model, found.clean[0], found.attacked[0]?.[0])}`;
  const result = toImageData(model.unframe(end, setting.picture));
  return { view: { panels: beforeAndAfter(model, start, end), text }, result, device: found.device };
}

async function explain({ method, target }: Explain, setting: Setting): Promise<Finished> {
  const { model, device, notice, progress } = setting;
  inputName(model);
  const start = await startOf(setting);
  const explanation = await model.explain(start, method, { target, device, notice, progress });
  const [attribution] = Object.values(explanation.attributions);
  if (!attribution || explanation.classes.length === 0)
    throw new Failure(undefined, "The explanation was stopped before it had a result.");
  // Grad-CAM's map has one channel, on whichever axis its layer has them.
  const sides = attribution.shape.slice(1).filter((length) => length > 1);
  const heat =
    method === "grad-cam"
      ? { shape: [sides[0] ?? 1, sides[1] ?? 1, 1], data: attribution.data }
      : model.toPicture(attribution);
  const image = toImageData(model.toPicture(start));
  const result = heatMap(image, heat, method === "integrated-gradients");
  const panels = [
    { image, caption: "The picture" },
    { image: result, caption: HEAT_CAPTIONS[method] },
  ];
  const text = `What decides the logit of ${classText(model, explanation.classes[0])}, which is ${explanation.logits[0]?.toPrecision(3)}.`;
  return { view: { panels, text }, result, device: explanation.device };
}

async function dream({ layer, channel, intoPicture, steps }: Dream, setting: Setting): Promise<Finished> {
  const { model, device, notice, progress } = setting;
  const photo = intoPicture ? pictureOf(setting) : undefined;
  const channels = channel === undefined ? undefined : [channel];
  // At a photo's own size, a step can take many seconds.
  const size = photo && Math.min(384, Math.max(photo.width, photo.height));
  const dreamed = await model.dream(layer, { channels, photo, size, steps, device, notice, progress });
  const [picture] = dreamed.pictures;
  if (!picture) throw new Failure(undefined, "The dream was stopped before it had a result.");
  const result = toImageData(picture);
  const text = `What excites ${channel === undefined ? "" : `channel ${channel} of `}${layer}.`;
  return {
    view: { panels: [{ image: result, caption: "The dream" }], losses: dreamed.losses, text },
    result,
    device: dreamed.device,
  };
}
