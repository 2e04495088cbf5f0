// Small helpers for the document. Text only ever enters it as text.

/** The element with this id, which index.html must have. */
export function byId<T extends Element>(id: string, type: abstract new () => T): T {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves a text that has not changed alone, since a screen reader would announce it again. */
export function setText(id: string, text: string): void {
  const element = byId(id, HTMLElement);
  if (element.textContent !== text) element.textContent = text;
}

/** Shows a message beside a field, or with "" takes it away. */
export function setError(field: string, message: string): void {
  setText(`${field}-error`, message);
  if (message) byId(`${field}-error`, HTMLElement).closest("details")?.setAttribute("open", "");
  for (const control of document.querySelectorAll(`[aria-describedby="${field}-error"]`)) {
    control.ariaInvalid = String(message !== "");
  }
}

/**
 * Waits until no control is pressed. A field's `change` comes in the middle of a click elsewhere, and that click is
 * lost if the layout moves before it ends.
 */
export async function afterClick(): Promise<void> {
  do await new Promise((resolve) => setTimeout(resolve, 50));
  while (document.querySelector(":is(button, label, summary):active"));
}

/** Calls `take` with the files that are picked in the input `NAME-file`, or dropped on `NAME-drop`. */
export function onFiles(name: string, take: (files: File[]) => void): void {
  const input = byId(`${name}-file`, HTMLInputElement);
  const zone = byId(`${name}-drop`, HTMLElement);
  const takeAny = () => input.files?.length && take([...input.files]);
  input.addEventListener("change", takeAny);
  zone.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    input.files = event.dataTransfer?.files ?? null;
    takeAny();
  });
}

export function paint(canvas: HTMLCanvasElement, image: ImageData): HTMLCanvasElement {
  canvas.width = image.width;
  canvas.height = image.height;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/** Has the browser save a picture as a PNG file. */
export function download(name: string, image: ImageData): void {
  make("a", { download: name, href: paint(make("canvas"), image).toDataURL("image/png") }).click();
}
