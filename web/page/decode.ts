// From a picture file to the numbers that it stores.

import { make } from "./dom.js";

/** The longer side above which a picture is scaled down as it is read, to spare memory. Every WebGL 2 takes this size. */
const LARGEST_SIDE = 2048;

/** A model was trained on a file's own numbers, which a colour profile or multiplying by alpha would change. */
const AS_STORED = { colorSpaceConversion: "none", premultiplyAlpha: "none" } as const;

export interface Decoded {
  pixels: ImageData;
  /** The file's name and size, and whatever reading it has changed. */
  summary: string;
}

/** A 2D canvas keeps each colour multiplied by its alpha, so what is transparent comes back black. */
function throughCanvas(bitmap: ImageBitmap, width: number, height: number): ImageData {
  const context = make("canvas", { width, height }).getContext("2d");
  if (!context) throw new Error("this browser has no 2D canvas");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

/** A texture keeps the colours of transparent pixels. There is none where WebGL is switched off. */
function throughTexture(bitmap: ImageBitmap): ImageData | undefined {
  const gl = make("canvas").getContext("webgl2");
  if (!gl) return undefined;
  const texture = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, bitmap);
  gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  const pixels = new ImageData(bitmap.width, bitmap.height);
  gl.readPixels(0, 0, pixels.width, pixels.height, gl.RGBA, gl.UNSIGNED_BYTE, pixels.data);
  const isRead = gl.getError() === gl.NO_ERROR;
  gl.getExtension("WEBGL_lose_context")?.loseContext();
  return isRead ? pixels : undefined;
}

function isOpaque({ data }: ImageData): boolean {
  return data.every((byte, index) => index % 4 !== 3 || byte === 255);
}

/** Chromium multiplies by alpha when it turns a picture as its EXIF data ask, and tells nobody. */
async function mayHaveLostColours(file: File, { data }: ImageData): Promise<boolean> {
  const hidesColour = data.some((byte, index) => byte > 0 && data[index - (index % 4) + 3] === 0);
  return !hidesColour && /eXIf|EXIF|irot|imir/.test(await file.text());
}

export async function decode(file: File): Promise<Decoded> {
  const bitmap = await createImageBitmap(file, AS_STORED);
  const scale = Math.min(1, LARGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const width = Math.min(LARGEST_SIDE, Math.ceil(bitmap.width * scale));
  const height = Math.min(LARGEST_SIDE, Math.ceil(bitmap.height * scale));
  const reduced = scale < 1 ? `, scaled down to ${width}×${height}` : "";
  const summary = `${file.name}, ${bitmap.width}×${bitmap.height}${reduced}`;
  const drawn = throughCanvas(bitmap, width, height);
  if (isOpaque(drawn)) return { pixels: drawn, summary };

  const size = { resizeWidth: width, resizeHeight: height, resizeQuality: "high" } as const;
  const stored = throughTexture(scale < 1 ? await createImageBitmap(file, { ...AS_STORED, ...size }) : bitmap);
  if (stored && !(await mayHaveLostColours(file, stored))) return { pixels: stored, summary };
  const loss = "This browser gives black for its transparent parts, whatever colours the file stores there.";
  return { pixels: stored ?? drawn, summary: `${summary}\n${loss}` };
}
