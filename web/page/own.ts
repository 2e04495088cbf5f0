// The second view: a job on the visitor's own model and picture.

import { proxy } from "comlink";
import modelUrl from "../../assets/digits.onnx?url";
import pictureUrl from "../../assets/seven.png?url";
import { decode } from "./decode.js";
import { afterClick, byId, download, make, onFiles, paint, setError, setText } from "./dom.js";
import { chosenDevice, engine, showDevice, showFailure } from "./engine.js";
import { plot } from "./plot.js";
import { describePreprocessing, preprocessingFields, readPreprocessing } from "./preprocessing.js";
import type { Job, View } from "./worker/jobs.js";
import type { ModelSummary, Preprocessing } from "./worker/own.js";

const EXAMPLE_GOAL = "cross_entropy(probabilities, 3)";

const jobForm = byId("job-form", HTMLFormElement);
const tensorField = byId("tensor", HTMLSelectElement);
const progressBar = byId("progress", HTMLProgressElement);
const downloadButton = byId("own-download", HTMLButtonElement);

/** The model that was last asked for, and how far it came. */
let source: File[] | string | undefined;
let isLoaded = false;
/** The model whose tensors the form lists. */
let listedSource: typeof source;
/** The goal that the page last wrote. Any other is the visitor's, and only they replace it. */
let suggestedGoal = "";
let picture: ImageData | undefined;
let result: ImageData | undefined;

/** Loads and jobs take turns, so that a job never meets half a change. */
let latestTask = Promise.resolve();

function inTurn(task: () => Promise<void>): void {
  latestTask = latestTask.then(task).catch((error) => showFailure(error, "job"));
}

const input = (id: string) => byId(id, HTMLInputElement);
const select = (id: string) => byId(id, HTMLSelectElement);

function chosenJob(): Job["kind"] {
  return new FormData(jobForm).get("job") as Job["kind"];
}

/** Shows the fields of the chosen job. The others are disabled too, so that the form does not check them. */
function showFields(): void {
  for (const field of jobForm.querySelectorAll<HTMLElement>("[data-jobs]")) {
    field.hidden = !field.dataset.jobs?.split(" ").includes(chosenJob());
    for (const control of field.querySelectorAll("input")) control.disabled = field.hidden;
  }
}

function clearJobErrors(): void {
  for (const field of ["tensor", "goal", "target", "class", "channel", "job"]) setError(field, "");
}

/** A tensor's name as a goal spells it. */
function quoted(name: string): string {
  if (/^[A-Za-z_][\w.]*$/.test(name)) return name;
  return name.includes("'") ? `"${name}"` : `'${name}'`;
}

/** Every suggestion is to be minimised, as is a loss that a visitor is likely to type over it. */
function suggestGoal(goal: string): void {
  suggestedGoal = goal;
  input("goal").value = goal;
  select("direction").value = "minimize";
  setError("goal", "");
}

function exciteTensor(): void {
  suggestGoal(`-mean(${quoted(tensorField.value)} ^ 2)`);
}

function followTensor(): void {
  if (["", suggestedGoal].includes(input("goal").value)) exciteTensor();
}

function show({ panels, losses, text }: View): void {
  const figures = panels.map(({ image, caption }) => {
    const canvas = paint(make("canvas", { className: "pixels", role: "img", ariaLabel: caption }), image);
    return make("figure", {}, canvas, make("figcaption", {}, caption));
  });
  byId("panels", HTMLElement).replaceChildren(...figures);
  plot(byId("own-plot", SVGSVGElement), losses ?? new Float32Array(), input("steps").valueAsNumber);
  setText("outcome", text ?? "");
}

function addNotice(text: string): void {
  byId("notices", HTMLElement).append(make("li", {}, text));
}

function forgetResult(): void {
  byId("notices", HTMLElement).replaceChildren();
  result = undefined;
  downloadButton.disabled = true;
  clearJobErrors();
}

async function preview(): Promise<void> {
  forgetResult();
  show({ panels: [] });
  if (!isLoaded || !picture) return;
  setError("model", "");
  setError("picture", "");
  try {
    show(await engine.preview(picture, proxy(addNotice)));
  } catch (error) {
    showFailure(error, "picture");
  }
}

function describe({ name, parameters, inputs, outputs }: ModelSummary, preprocessing: Preprocessing): string {
  const size = `${name}, with ${parameters.toLocaleString("en")} parameters`;
  return [size, `${inputs} → ${outputs}`, ...describePreprocessing(preprocessing)].join("\n");
}

async function loadModel(wanted: File[] | string): Promise<void> {
  setError("model", "");
  setError("preprocess", "");
  setText("model-summary", "Loading…");
  const onBytes = (done: number) => setText("model-summary", `Loading… ${(done / 1e6).toFixed(0)} MB`);
  // The earlier model is given up first, since memory may not hold both.
  source = wanted;
  isLoaded = false;
  let notices: readonly string[] = [];
  try {
    const preprocessing = readPreprocessing();
    const summary = await engine.loadModel(wanted, preprocessing, proxy(onBytes));
    isLoaded = true;
    notices = summary.notices;
    setText("model-summary", describe(summary, preprocessing));
    if (wanted !== listedSource) {
      listedSource = wanted;
      tensorField.replaceChildren(...summary.tensors.map((name) => new Option(name, name)));
      tensorField.selectedIndex = summary.tensors.length - 1;
      followTensor();
    }
  } catch (error) {
    setText("model-summary", "");
    showFailure(error, "model");
  }
  await preview();
  notices.forEach(addNotice);
}

async function loadPicture(file: File): Promise<void> {
  setText("picture-summary", "");
  const decoded = await decode(file).catch(() => undefined);
  picture = decoded?.pixels;
  setText("picture-summary", decoded?.summary ?? "");
  setError("picture", decoded ? "" : `${file.name} is no picture that this browser can read`);
  await preview();
}

function readJob(): Job {
  const steps = input("steps").valueAsNumber;
  // A text that is no plain number is a class's name. The library refuses what could be either.
  const classIn = (id: string) => input(id).value.trim() || undefined;
  const kind = chosenJob();
  switch (kind) {
    case "optimize":
      return { kind, goal: input("goal").value, maximize: select("direction").value === "maximize", steps };
    case "attack":
      return { kind, levels: input("radius").valueAsNumber, target: classIn("target"), steps };
    case "explain":
      return { kind, method: select("method").value as "saliency", target: classIn("class") };
    case "dream": {
      const channel = input("channel").value ? input("channel").valueAsNumber : undefined;
      return { kind, layer: tensorField.value, channel, intoPicture: input("into-picture").checked, steps };
    }
  }
}

function setBusy(isBusy: boolean): void {
  const [idle, active] = (isBusy ? ["run", "stop"] : ["stop", "run"]).map((id) => byId(id, HTMLButtonElement));
  if (!idle || !active) return;
  const hadFocus = document.activeElement === idle;
  idle.disabled = true;
  active.disabled = false;
  if (hadFocus) active.focus();
  progressBar.hidden = !isBusy;
  progressBar.removeAttribute("value");
}

async function runJob(job: Job): Promise<void> {
  forgetResult();
  show({ panels: [] });
  if (!isLoaded) return setError("job", "No model is loaded. The reason is under “1. Model”.");
  const onProgress = (share: number) => {
    progressBar.value = share;
  };
  const finished = await engine.runJob(
    job,
    picture,
    chosenDevice(),
    proxy({ onProgress, onView: show, onNotice: addNotice }),
  );
  show(finished.view);
  showDevice(finished.device);
  result = finished.result;
  downloadButton.disabled = false;
}

async function fetched(url: string, name: string): Promise<File> {
  return new File([await (await fetch(url)).blob()], name);
}

export function setUpOwn(): void {
  onFiles("model", (files) => inTurn(() => loadModel(files)));
  onFiles("picture", ([file]) => file && inTurn(() => loadPicture(file)));
  byId("model-form", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    const name = input("hub-name")
      .value.trim()
      .replace(/^(hf:|https:\/\/huggingface\.co\/)/, "");
    inTurn(() => loadModel(`hf:${name}`));
  });
  for (const field of preprocessingFields) {
    field.addEventListener("change", () =>
      inTurn(async () => {
        await afterClick();
        if (source) await loadModel(source);
      }),
    );
  }
  tensorField.addEventListener("change", followTensor);
  byId("excite", HTMLButtonElement).addEventListener("click", exciteTensor);
  jobForm.addEventListener("change", showFields);
  jobForm.addEventListener("input", clearJobErrors);
  jobForm.addEventListener("submit", (event) => {
    event.preventDefault();
    const job = readJob();
    setBusy(true);
    inTurn(() => runJob(job).finally(() => setBusy(false)));
  });
  byId("stop", HTMLButtonElement).addEventListener("click", () => engine.stopJob());
  downloadButton.addEventListener("click", () => result && download("result.png", result));
  showFields();

  inTurn(async () => {
    await loadPicture(await fetched(pictureUrl, "seven.png"));
    await loadModel([await fetched(modelUrl, "digits.onnx")]);
    suggestGoal(EXAMPLE_GOAL);
  });
}
