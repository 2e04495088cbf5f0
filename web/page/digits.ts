// The first view: a digit is changed, live, until the embedded classifier reads it as another.

import samplesUrl from "../../assets/digits.u8?url";
import { byId, download, make, paint, setError, setText } from "./dom.js";
import { chosenDevice, deviceField, engine, showDevice, showFailure } from "./engine.js";
import { plot } from "./plot.js";
import { SIDE, Sketch } from "./sketch.js";
import type { Frame } from "./worker/digits.js";

const FIRST_DIGIT = 7;
const FIRST_TARGET = 3;
const STEPS = 200;

/** The pace that an eye can follow. A slow device takes several steps between two frames. */
const STEPS_A_SECOND = 60;
const MOST_STEPS_A_FRAME = 8;

/** The weight of the distance in the goal, at each place of the slider. */
const CLOSENESS = [0.3, 1, 3, 10, 30, 100];

const pauseButton = byId("pause", HTMLButtonElement);
const closenessField = byId("closeness", HTMLInputElement);
const sketch = new Sketch(byId("sketch", HTMLCanvasElement), startAgain);
const bars = Array.from({ length: 10 }, (_, digit) => makeBar(digit));

let isPaused = matchMedia("(prefers-reduced-motion: reduce)").matches;
let mustRestart = true;
let isAnimating = false;
let latest: Frame | undefined;

function makeBar(digit: number): { radio: HTMLInputElement; fill: HTMLElement } {
  const radio = make("input", { type: "radio", name: "target", checked: digit === FIRST_TARGET, onchange: play });
  const fill = make("span", { className: "fill" });
  const track = make("span", { className: "track" }, fill);
  byId("bars", HTMLElement).append(make("label", {}, radio, track, make("span", { className: "digit" }, `${digit}`)));
  return { radio, fill };
}

function target(): number {
  return bars.findIndex(({ radio }) => radio.checked);
}

function isFinished(): boolean {
  return (latest?.losses.length ?? 0) >= STEPS;
}

function likeliest(probabilities: Float32Array | Float64Array): { digit: number; text: string } {
  const highest = Math.max(...probabilities);
  const digit = probabilities.indexOf(highest);
  return { digit, text: `${digit} (${Math.floor(100 * highest)}%)` };
}

function show(frame: Frame): void {
  const { image, change, meanChange, probabilities, losses } = frame;
  const reads = likeliest(probabilities);
  latest = frame;
  paint(byId("fooled", HTMLCanvasElement), image);
  paint(byId("change", HTMLCanvasElement), change);
  if (losses.length === 0) setText("reads-before", reads.text);
  setText("reads-after", reads.text);
  byId("reads-after", HTMLElement).classList.toggle("reached", reads.digit === target());
  setText("change-size", (255 * meanChange).toFixed(1));
  bars.forEach(({ fill }, digit) => {
    fill.style.height = `${100 * (probabilities[digit] ?? 0)}%`;
  });
  plot(byId("digits-plot", SVGSVGElement), losses, STEPS);
  setText("digits-loss", losses.length ? `${losses.at(-1)?.toPrecision(3)} at step ${losses.length}` : "step 0");
  setText("digits-status", isFinished() ? `After ${STEPS} steps the network reads ${reads.text}.` : "");
}

function labelPauseButton(): void {
  pauseButton.textContent = isPaused || isFinished() ? "Run" : "Pause";
}

async function restart(): Promise<void> {
  const closeness = CLOSENESS[closenessField.valueAsNumber] ?? 1;
  setText("digits-goal", `cross_entropy(probabilities, ${target()}) + ${closeness} * mse(image, original)`);
  const { frame, device } = await engine.startDigit(sketch.pixels(), target(), closeness, chosenDevice());
  showDevice(device);
  setError("digits", "");
  show(frame);
}

/** Asks the worker for one frame after another, for as long as there is something new to show. */
async function animate(): Promise<void> {
  if (isAnimating) return;
  isAnimating = true;
  let shownAt = performance.now();
  try {
    while (mustRestart || !(isPaused || isFinished() || sketch.isDrawing)) {
      const now = await new Promise(requestAnimationFrame);
      const due = Math.round(((now - shownAt) / 1000) * STEPS_A_SECOND);
      if (mustRestart) {
        mustRestart = false;
        await restart();
        shownAt = performance.now();
      } else if (due > 0 && !isPaused) {
        shownAt = now;
        show(await engine.stepDigit(Math.min(due, MOST_STEPS_A_FRAME, STEPS - (latest?.losses.length ?? 0))));
      }
      labelPauseButton();
    }
  } catch (error) {
    mustRestart = true;
    isPaused = true;
    labelPauseButton();
    showFailure(error, "digits");
  } finally {
    isAnimating = false;
  }
}

function startAgain(): void {
  mustRestart = true;
  void animate();
}

function play(): void {
  isPaused = false;
  startAgain();
}

function sampleOf(bytes: Uint8Array, digit: number): ImageData {
  const levels = bytes.subarray(digit * SIDE * SIDE, (digit + 1) * SIDE * SIDE);
  return new ImageData(Uint8ClampedArray.from([...levels].flatMap((level) => [level, level, level, 255])), SIDE);
}

export async function setUpDigits(): Promise<void> {
  const bytes = new Uint8Array(await (await fetch(samplesUrl)).arrayBuffer());
  const clearButton = byId("clear", HTMLButtonElement);
  for (let digit = 0; digit < 10; digit++) {
    const sample = sampleOf(bytes, digit);
    const onclick = () => sketch.show(sample);
    clearButton.before(
      make("button", { type: "button", ariaLabel: `A handwritten ${digit}`, onclick }, paint(make("canvas"), sample)),
    );
  }
  clearButton.addEventListener("click", () => sketch.clear());
  closenessField.addEventListener("input", play);
  deviceField.addEventListener("change", play);
  pauseButton.addEventListener("click", () => {
    mustRestart ||= isFinished();
    isPaused = !isPaused && !isFinished();
    labelPauseButton();
    void animate();
  });
  byId("reset", HTMLButtonElement).addEventListener("click", () => {
    isPaused = true;
    startAgain();
  });
  byId("download", HTMLButtonElement).addEventListener("click", () => latest && download("digit.png", latest.image));
  sketch.show(sampleOf(bytes, FIRST_DIGIT));
}
