// Pictures of what is no picture: a change, and an attribution. All arrays are `[height, width, channels]`.

import { type Tensor, toImageData } from "backdrive";

type Colour = readonly [number, number, number];

const WARM: Colour = [1, 0.71, 0.28];
const COOL: Colour = [0.33, 0.71, 1];

/** From cold to hot, evenly spaced. */
const EMBERS: readonly Colour[] = [
  [0, 0, 0.02],
  [0.34, 0.06, 0.43],
  [0.74, 0.22, 0.33],
  [0.98, 0.56, 0.04],
  [0.99, 1, 0.64],
];

/** The share of the pixels that may be hotter than the colours go. A few outliers would leave the rest dark. */
const CLIPPED = 0.01;

function channelSums({ shape, data }: Tensor): Float32Array {
  const channels = shape[2] ?? 1;
  const sum = (pixel: number) =>
    (data as Float32Array).subarray(pixel * channels, (pixel + 1) * channels).reduce((a, b) => a + b);
  return Float32Array.from({ length: data.length / channels }, (_, pixel) => sum(pixel));
}

function painted(like: Tensor, values: Float32Array, colourOf: (value: number) => readonly number[]): ImageData {
  const data = new Float32Array(3 * values.length);
  values.forEach((value, pixel) => void data.set(colourOf(value), 3 * pixel));
  return toImageData({ shape: [...like.shape.slice(0, 2), 3], data });
}

/** Warm for a share of up to 1, and cool for one down to −1. */
function warmOrCool(share: number): number[] {
  return (share > 0 ? WARM : COOL).map((part) => part * Math.min(Math.abs(share), 1) ** 0.75);
}

export interface Change {
  /** Warm where the picture has become lighter and cool where darker, stretched to full colour. */
  image: ImageData;
  /** The mean and the largest size of an element's change. */
  mean: number;
  largest: number;
}

export function changeBetween(before: Tensor, after: Tensor): Change {
  const data = Float32Array.from(after.data, (value, index) => value - (before.data[index] ?? 0));
  const sums = channelSums({ shape: after.shape, data });
  const full = sums.reduce((most, sum) => Math.max(most, Math.abs(sum)), 0) || 1;
  return {
    image: painted(after, sums, (sum) => warmOrCool(sum / full)),
    mean: data.reduce((total, value) => total + Math.abs(value), 0) / data.length,
    largest: data.reduce((most, value) => Math.max(most, Math.abs(value)), 0),
  };
}

function ember(heat: number): number[] {
  const place = Math.min(heat, 1) * (EMBERS.length - 1);
  const below = EMBERS[Math.floor(place)] ?? [];
  const above = EMBERS[Math.ceil(place)] ?? [];
  return below.map((part, index) => part + ((above[index] ?? 0) - part) * (place % 1));
}

function canvasOf(image: ImageData): OffscreenCanvas {
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/**
 * `attribution`, at any size, stretched over the picture. A pixel's heat is the sum of its channels. If `isSigned`, it
 * is warm where that is positive and cool where negative.
 */
export function heatMap(picture: ImageData, attribution: Tensor, isSigned: boolean): ImageData {
  const heats = channelSums(attribution);
  const colourOf = isSigned ? warmOrCool : ember;
  const warm = heats
    .map(Math.abs)
    .filter((heat) => heat > 0)
    .sort();
  const hottest = warm[Math.floor(warm.length * (1 - CLIPPED))] ?? 1;
  const context = canvasOf(picture).getContext("2d");
  if (!context) throw new Error("this browser has no 2D canvas in a worker");
  context.globalAlpha = 0.75;
  context.imageSmoothingQuality = "high";
  context.drawImage(
    canvasOf(painted(attribution, heats, (heat) => colourOf(heat / hottest))),
    0,
    0,
    picture.width,
    picture.height,
  );
  return context.getImageData(0, 0, picture.width, picture.height);
}
