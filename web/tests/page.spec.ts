// The page, as a visitor uses it.

import { readFileSync } from "node:fs";
import { expect, type Page } from "@playwright/test";
import { load } from "backdrive";
import { checkout, pngOf, scalingModel, THREE, test } from "./support.js";

/** What the digit classifier makes of the file that a click on `button` saves. */
async function readingOfDownload(page: Page, button: string): Promise<number | undefined> {
  const saving = page.waitForEvent("download");
  await page.locator(button).click();
  const png = [...readFileSync(await (await saving).path())];
  const pixels = await page.evaluate(async (png) => {
    const context = new OffscreenCanvas(28, 28).getContext("2d");
    context?.drawImage(await createImageBitmap(new Blob([Uint8Array.from(png)])), 0, 0);
    return [...(context?.getImageData(0, 0, 28, 28).data ?? [])];
  }, png);
  const model = await load(checkout("assets/digits.onnx"));
  const { probabilities } = await model.eval({ width: 28, height: 28, data: Uint8ClampedArray.from(pixels) });
  return probabilities?.data.indexOf(Math.max(...probabilities.data));
}

async function runJob(page: Page, job: string): Promise<void> {
  await page.locator(".segments").getByText(job).click();
  await page.locator("#run").click();
}

const file = (name: string, buffer: Buffer) => ({ name, buffer, mimeType: "application/octet-stream" });

async function openOwn(page: Page): Promise<void> {
  await page.goto("/#own");
  await expect(page.locator("#outcome")).toContainText("Choose a job");
}

/** The RGBA bytes of the result's panel with this caption. */
async function pixelsOf(page: Page, caption: string): Promise<number[]> {
  return page
    .getByRole("img", { name: caption })
    .evaluate((canvas: HTMLCanvasElement) => [
      ...(canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? []),
    ]);
}

test("a digit becomes its target, and pauses, resets and downloads", async ({ page, baseURL }) => {
  const elsewhere: string[] = [];
  page.context().on("request", (request) => request.url().startsWith(baseURL ?? "") || elsewhere.push(request.url()));
  await page.goto("/");
  await expect(page.locator("#reads-before")).toHaveText(/^7/);
  await expect(page.locator("#digits-status")).toContainText("reads 3");
  await expect(page.locator("#device-in-use")).toHaveText(/CPU .* because .*software adapter/);
  expect(await readingOfDownload(page, "#download")).toBe(3);

  await page.getByRole("button", { name: "Reset" }).click();
  await expect(page.locator("#reads-after")).toHaveText(/^7/);
  await expect(page.locator("#digits-loss")).toHaveText("step 0");

  const box = (await page.locator("#sketch").boundingBox()) ?? { x: 0, y: 0, width: 0, height: 0 };
  await page.mouse.move(box.x + 0.55 * box.width, box.y + 0.2 * box.height);
  await page.mouse.down();
  await page.mouse.move(box.x + 0.45 * box.width, box.y + 0.8 * box.height, { steps: 4 });
  await page.mouse.up();
  await expect(page.locator("#reads-before")).toHaveText(/^1/);

  await page.getByRole("radio", { name: "3" }).focus();
  await page.keyboard.press("ArrowRight");
  await expect(page.locator("#digits-loss")).toContainText("at step");
  await page.getByRole("button", { name: "Pause" }).press("Enter");
  await expect(page.locator("#digits-status")).toBeEmpty();
  await page.getByRole("button", { name: "Run", exact: true }).press("Enter");
  await expect(page.locator("#digits-status")).toContainText("reads 4");
  expect(elsewhere).toEqual([]);
});

test("a digit moves on WebGPU too, at a phone's width", async ({ page }) => {
  await page.setViewportSize({ width: 340, height: 700 });
  await page.goto("/");
  await page.getByLabel("Device").selectOption("gpu");
  await expect(page.locator("#device-in-use")).toContainText("(WebGPU)");
  await expect(page.locator("#reads-after")).toHaveText(/^3/);
  for (const view of await page.getByRole("link").all()) {
    await view.click();
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(340);
  }
});

test("a dropped model is optimised, attacked, explained and dreamt", async ({ page }) => {
  await openOwn(page);
  const transfer = await page.evaluateHandle(
    (bytes) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(bytes)], "mine.onnx"));
      return transfer;
    },
    [...readFileSync(checkout("assets/digits.onnx"))],
  );
  await page.locator("#model-drop").dispatchEvent("drop", { dataTransfer: transfer });
  await page.locator("#picture-file").setInputFiles(checkout("assets/seven.png"));
  await expect(page.locator("#model-summary")).toContainText("mine.onnx, with 55,338 parameters");

  await page.getByLabel("Goal").fill("cross_entropy(probabilites, 5)");
  await runJob(page, "Optimise");
  await expect(page.locator("#goal-error")).toContainText("did you mean `probabilities`");
  await page.getByLabel("Goal").fill("cross_entropy(probabilities, 5) + mse(image, original)");
  await page.getByLabel("Tensor").selectOption({ index: 1 });
  await runJob(page, "Optimise");
  await expect(page.locator("#outcome")).toHaveText(/In 100 steps of minimising.* read class 7, and now reads class 5/);
  expect(await readingOfDownload(page, "#own-download")).toBe(5);

  await page.getByRole("button", { name: "Excite it" }).click();
  await expect(page.getByLabel("Goal")).toHaveValue(/^-mean/);

  await page.locator(".segments").getByText("Attack").click();
  await page.getByLabel("Target class").fill("12");
  await runJob(page, "Attack");
  await expect(page.locator("#target-error")).toContainText("12");
  await page.getByLabel("Target class").fill("7");
  await runJob(page, "Attack");
  await expect(page.locator("#target-error")).toContainText("already reads class 7");
  await page.getByLabel("Target class").fill("2");
  await page.getByLabel("Largest change").fill("1");
  await runJob(page, "Attack");
  await expect(page.locator("#outcome")).toContainText("not reach its target, class 2. The model still reads class 7");
  await page.getByLabel("Largest change").fill("48");
  await runJob(page, "Attack");
  await expect(page.locator("#outcome")).toContainText("read class 7, and now reads class 2");
  expect(await readingOfDownload(page, "#own-download")).toBe(2);

  await runJob(page, "Explain");
  await expect(page.locator("#outcome")).toContainText("the logit of class 7");
  await page.getByLabel("Class to explain").fill("2");
  await runJob(page, "Explain");
  await expect(page.locator("#outcome")).toContainText("the logit of class 2");
  const heat = await pixelsOf(page, "blue ones against it");
  const warmths = heat.flatMap((red, index) => (index % 4 === 0 ? [red - (heat[index + 2] ?? 0)] : []));
  expect(Math.min(...warmths)).toBeLessThan(-50);
  expect(Math.max(...warmths)).toBeGreaterThan(50);

  await page.locator(".segments").getByText("Dream").click();
  await page.getByLabel("Tensor").selectOption("sequential_1/conv2d_8/Relu:0");
  await page.getByLabel("Steps").fill("100000");
  await page.locator("#run").click();
  await expect(page.locator("#progress")).toHaveAttribute("value");
  await page.locator("#stop").click();
  await expect(page.getByRole("img", { name: "The dream" })).toBeVisible();
});

test("a view that arrives late does not replace the result", async ({ page }) => {
  const delay = 300;
  // The worker's callbacks come through ports, and its results do not.
  await page.addInitScript((delay) => {
    const listen = EventTarget.prototype.addEventListener;
    MessagePort.prototype.addEventListener = function (this: MessagePort, type: string, listener: unknown) {
      listen.call(this, type, (event) => setTimeout(listener as EventListener, delay, event));
    };
  }, delay);
  await openOwn(page);
  await page.getByLabel("Steps").fill("3");
  await runJob(page, "Optimise");
  await expect(page.locator("#own-download")).toBeEnabled();
  await page.waitForTimeout(2 * delay);
  expect(await page.locator("#outcome").textContent()).toContain("In 3 steps");
});

test("names from a file stay text, and a bad file is refused beside its field", async ({ page }) => {
  const name = "<img src=x onerror=alert(1)>";
  await openOwn(page);
  await page.locator("#model-file").setInputFiles(file("alone.onnx", scalingModel("y", "w")));
  await expect(page.locator("#model-error")).toHaveText(/`w`.*choose that file together with the model/s);
  await page.locator("#model-file").setInputFiles([file("<b>.onnx", scalingModel(name, "w")), file("w", THREE)]);
  await expect(page.locator("#model-summary")).toContainText(name);
  await runJob(page, "Optimise");
  await expect(page.locator("#outcome")).toContainText("In 100 steps");
  await expect(page.locator("#own-view img, #own-view b")).toHaveCount(0);

  await page.locator("#picture-file").setInputFiles(file("notes.png", Buffer.from("no picture")));
  await expect(page.locator("#picture-error")).toContainText("notes.png");
  await runJob(page, "Optimise");
  await expect(page.locator("#job-error")).toContainText("needs a picture");
  await page.locator("#model-file").setInputFiles(file("page.onnx", Buffer.from("<html></html>")));
  await expect(page.locator("#model-error")).toContainText("page.onnx");
  await runJob(page, "Optimise");
  await expect(page.locator("#job-error")).toContainText("No model is loaded");
  await expect(page.locator("#model-error")).toContainText("page.onnx");
  await expect(page.locator("#picture-error")).toContainText("notes.png");
  await page.getByLabel("Hugging Face").fill("no name");
  await page.getByRole("button", { name: "Load", exact: true }).click();
  await expect(page.locator("#model-error")).toContainText("no name on the hub");
});

test("a cut-out keeps the colours that its transparent pixels store", async ({ page }) => {
  const levels = [200, 50, 120, 90];
  const alphas = [0, 255, 3, 255];
  const cutOut = pngOf(
    2,
    levels.flatMap((level, pixel) => [level, level, level, alphas[pixel] ?? 0]),
  );
  await openOwn(page);
  await page.locator("#model-file").setInputFiles([file("m.onnx", scalingModel("y", "w")), file("w", THREE)]);
  await page.locator("#picture-file").setInputFiles(file("cut.png", cutOut));
  await expect(page.locator("#notices")).toContainText("transparency");
  expect(await pixelsOf(page, "What the model sees")).toEqual(levels.flatMap((level) => [level, level, level, 255]));
});

test("preprocessing may be pasted, does not swallow a click, and is listed for the next model", async ({ page }) => {
  await openOwn(page);
  await page.getByLabel("Steps").fill("2");
  await page.getByText("Preprocessing, if").click();
  await page.locator("#mean").fill("mean");
  await page.locator("#mean").blur();
  await expect(page.locator("#preprocess-error")).toContainText("“mean” is no number");
  await page.locator("#mean").fill("[0.25]");
  await page.locator("#run").click({ delay: 200 });
  await expect(page.locator("#outcome")).toContainText("In 2 steps");
  await page.locator("#model-file").setInputFiles([file("m.onnx", scalingModel("y", "w")), file("w", THREE)]);
  await expect(page.locator("#model-summary")).toHaveText(/m\.onnx.*mean 0\.25/s);
});

test("a model that takes no picture, and a missing GPU, are named as the cause", async ({ page }) => {
  await openOwn(page);
  await page.locator("#model-file").setInputFiles([file("m.onnx", scalingModel("y", "w", [1, 2])), file("w", THREE)]);
  await expect(page.locator("#model-error")).toContainText("does not fit the input x [1, 2]");
  await expect(page.locator("#picture-error")).toBeEmpty();

  await page.workers()[0]?.evaluate(() => {
    GPU.prototype.requestAdapter = async () => null;
  });
  await page.locator("#model-file").setInputFiles(checkout("assets/digits.onnx"));
  await page.getByLabel("Device").selectOption("gpu");
  await runJob(page, "Explain");
  await expect(page.locator("#job-error")).toContainText("no GPU adapter was found");
});

test("the test of the GPU gives a table", async ({ page }) => {
  await page.goto("/#test");
  await page.getByLabel("cnn-1").uncheck();
  await page.getByLabel("softmax").uncheck();
  await page.getByLabel("Also on the CPU").check();
  await page.getByRole("button", { name: "Run the test" }).click();
  await expect(page.locator("#test-status")).toHaveText("2 of 2 are right.");
  await expect(page.locator("#test-report")).toHaveValue(
    /a software adapter.*\| mlp-1 +\| GPU .* right .*\| CPU .* right/s,
  );
});
