// The fields that say how a picture becomes the numbers that the visitor's model expects.

import { byId } from "./dom.js";
import type { Failure } from "./worker/failure.js";
import type { Preprocessing } from "./worker/own.js";

const whiteField = byId("pixel-max", HTMLInputElement);
const meanField = byId("mean", HTMLInputElement);
const deviationField = byId("std", HTMLInputElement);

export const preprocessingFields = [whiteField, meanField, deviationField];

/** The numbers in a field, which may be a list or a tuple that was copied from a program. */
function numbersIn(field: HTMLInputElement): number[] | undefined {
  return field.value.match(/[^\s,[\]()]+/g)?.map((word) => {
    if (Number.isFinite(Number(word))) return Number(word);
    const message = `“${word}” is no number. Give one number, or one for each channel, such as 0.485 0.456 0.406.`;
    throw { field: "preprocess", message } satisfies Failure;
  });
}

export function readPreprocessing(): Preprocessing {
  return { pixelMax: numbersIn(whiteField)?.[0], mean: numbersIn(meanField), std: numbersIn(deviationField) };
}

/** A line for the model's summary, since the fields may be folded away. There is none if they are all empty. */
export function describePreprocessing({ pixelMax, mean, std }: Preprocessing): string[] {
  const given = Object.entries({ "white is": pixelMax, mean, deviation: std })
    .filter(([, numbers]) => numbers !== undefined)
    .map(([name, numbers]) => `${name} ${[numbers].flat().join(" ")}`);
  return given.length > 0 ? [`Your preprocessing: ${given.join(", ")}`] : [];
}
