// Bad input, missing files, and devices that fail.

import { expect } from "@playwright/test";
import { checkout, openPackage, scalingModel, THREE, test } from "./support.js";

const GOAL = "cross_entropy(probabilities, 3)";

test("bad input is refused by name, and the package goes on", async ({ page }) => {
  await openPackage(page);
  const messages = await page.evaluate(async (minimize) => {
    const optimize = (options: object) => model.optimize(seven, { minimize, steps: 1, ...options });
    const calls = [
      () => backdrive.load(new Uint8Array([1, 2, 3])),
      () => backdrive.load("/checkout/absent.onnx"),
      () => backdrive.load("hf:../elsewhere"),
      () => model.eval({ image: { shape: [2, 2], data: new Float32Array(3) } }),
      () => model.eval({ image: { shape: [1], data: ["1"] as never } }),
      () => model.eval({ imgae: seven }),
      () => model.grad("sum(probabilites)", seven),
      () => optimize({ keepBets: true }),
      () => optimize({ lr: Number.NaN }),
      () => optimize({ steps: -1 }),
      () => optimize({ bounds: { image: [Infinity, 1] } }),
      () => optimize({ device: "cuda" }),
      () => optimize({ minimize: "log(-sum(image))" }),
      async () => optimize({ device: await backdrive.openDevice("cpu", { maxMemory: 1000 }) }),
      () => optimize({ keep_best: true }),
      () => optimize({ signal: new AbortController() }),
      () => model.explain(seven, "saliency", { method: "other" } as never),
      async () => (await model.compile(seven, { minimize })).step(1, { singal: null } as never),
      () => optimize({ steps: "3" }),
      () => optimize({ bounds: [0, 1] }),
      () => optimize({ bounds: { image: [0] } }),
      () => model.eval(document.createElement("canvas") as never),
      async () => model.eval((await createImageBitmap(new ImageData(2, 2))) as never),
      async () => {
        // Nine numbers could be a picture of 3×3.
        const nine = { shape: [1, 9], data: new Float32Array(9) };
        const run = await model.compile({ image: seven, nine }, { minimize: `${minimize} + sum(nine)` });
        await run.draw("nine", new OffscreenCanvas(1, 1));
      },
      () => optimize({}),
    ];
    const messages = [];
    for (const call of calls) messages.push(await refusal(call()));
    return messages;
  }, GOAL);
  const expected = [
    /^Model: the model/,
    /^File: .*absent.onnx does not exist/,
    /^File: .* is no name on the hub/,
    /^Shape: `image` has 3 values/,
    /^Input: `image` holds "1"/,
    /image/,
    /^UnknownTensor: .*did you mean `probabilities`/s,
    /^Options: unknown option `keepBets`.*`keepBest`/s,
    /^Options: `lr` cannot be NaN/,
    /^Options: `steps` has -1 where it needs a whole number from 0$/,
    /^Options: `bounds` cannot be Infinity/,
    /^Options: .*cuda/,
    /^NonFinite/,
    /^OutOfMemory/,
    /^Options: unknown option `keep_best`/,
    /^Options: `signal` must be/,
    /^Options: unknown option `method`/,
    /^Options: unknown option `singal`/,
    /^Options: `steps` has the string "3" where it needs a whole number/,
    /^Options: `bounds` has a list where it needs an object .*\{image: \[0, 1\]\}/s,
    /^Options: `bounds` has a list of length 1 where it needs a list of length 2/,
    /^Input: .*HTMLCanvasElement.*getImageData/s,
    /^Input: .*ImageBitmap.*getImageData/s,
    /^Shape: `nine` has shape \[1, 9\]/,
    /^no error$/,
  ];
  expect(messages).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});

test("a URL brings its weights and nothing else, from no other folder", async ({ page }) => {
  await openPackage(page);
  const files: Record<string, Buffer> = {
    "/models/good.onnx": scalingModel("__proto__", "its weights#1"),
    "/models/its%20weights%231": THREE,
    "/models/bad.onnx": scalingModel("y", "../secret"),
  };
  const asked: string[] = [];
  await page.route(/\/(models\/|secret)/, (route) => {
    const path = new URL(route.request().url()).pathname;
    asked.push(path);
    return route.fulfill(files[path] ? { body: files[path] } : { status: 404 });
  });
  const seen = await page.evaluate(async () => {
    const x = { shape: [1, 1, 2, 2], data: [1, 2, 3, 4] };
    const outputs = await (await backdrive.load("/models/good.onnx")).eval(x);
    const refused = await refusal(backdrive.load("/models/bad.onnx").then((bad) => bad.eval(x)));
    return { outputs: Object.entries(outputs).map(([name, { data }]) => [name, [...data]]), refused };
  });
  expect(seen).toEqual({
    outputs: [["__proto__", [3, 6, 9, 12]]],
    refused: expect.stringContaining("outside the model's folder"),
  });
  expect(asked).toEqual(Object.keys(files));
});

test("a name on the hub gives the network that its folder does", async ({ page }) => {
  await openPackage(page);
  await page.route("/hub/timm/tiny/resolve/main/*", async (route) => {
    if (route.request().headers().authorization !== "Bearer key") return route.fulfill({ status: 401 });
    const path = checkout(`tests/data/timm/resnet/${route.request().url().split("/").at(-1)}`);
    await route.fulfill({ path }).catch(() => route.fulfill({ status: 404 }));
  });
  const seen = await page.evaluate(async () => {
    const photo = backdrive.toImageData(model.toPicture(seven));
    const logitsOf = async (network: typeof model) => [
      ...((await network.eval(photo, { notice() {} })).logits?.data ?? []),
    ];
    return {
      fromHub: await logitsOf(await backdrive.load("hf:timm/tiny", { hub: { endpoint: "/hub", token: "key" } })),
      fromFolder: await logitsOf(await backdrive.load("/checkout/tests/data/timm/resnet/")),
      refused: await refusal(backdrive.load("hf:timm/tiny", { hub: { endpoint: "/hub" } })),
    };
  });
  expect(seen.fromHub.length).toBeGreaterThan(1);
  expect(seen.fromHub).toEqual(seen.fromFolder);
  expect(seen.refused).toContain("needs a token");
});

test("a job frees its buffers when it ends, and a run when it is disposed", async ({ page }) => {
  await openPackage(page);
  const counts = await page.evaluate(async (minimize) => {
    const live = new Set<GPUBuffer>();
    const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      const buffer = createBuffer.call(this, descriptor);
      live.add(buffer);
      return Object.assign(buffer, { destroy: () => live.delete(buffer) && GPUBuffer.prototype.destroy.call(buffer) });
    };
    await model.optimize(seven, { minimize, steps: 2, device: "gpu" });
    const afterJob = live.size;
    const run = await model.compile(seven, { minimize, device: "gpu" });
    await run.read("probabilities");
    const stepping = refusal(run.step(1_000_000));
    const holdsSome = live.size > 0;
    await run.dispose();
    return {
      afterJob,
      holdsSome,
      afterRun: live.size,
      stepping: await stepping,
      late: await refusal(run.read("image")),
    };
  }, GOAL);
  const disposed = "Options: the run has been disposed";
  expect(counts).toEqual({ afterJob: 0, holdsSome: true, afterRun: 0, stepping: disposed, late: disposed });
});

test("a lost device fails its run, and the next job opens another", async ({ page }) => {
  await openPackage(page);
  const seen = await page.evaluate(async (minimize) => {
    const devices: GPUDevice[] = [];
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (descriptor) {
      devices.push(await requestDevice.call(this, descriptor));
      return devices.at(-1) as GPUDevice;
    };
    const run = await model.compile(seven, { minimize, device: "gpu" });
    const lost = await refusal(run.step(1_000_000, { progress: () => devices[0]?.destroy() }));
    return { lost, read: await refusal(run.read("image")), next: await refusal(model.eval(seven, { device: "gpu" })) };
  }, GOAL);
  const wasLost = expect.stringMatching(/^Device: .* was lost/);
  expect(seen).toEqual({ lost: wasLost, read: wasLost, next: "no error" });
});

test("full GPU memory fails the job that met it, and not one beside it", async ({ page }) => {
  await openPackage(page);
  const outcomes = await page.evaluate(async (minimize) => {
    const run = await model.compile(seven, { minimize, device: "gpu" });
    // The browser would answer so, and as late, if a buffer for the batch found no room.
    let hasNoRoom = false;
    const { createBuffer, popErrorScope } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      hasNoRoom ||= descriptor.size === digits.data.byteLength && descriptor.label !== "readback";
      return createBuffer.call(this, descriptor);
    };
    GPUDevice.prototype.popErrorScope = function () {
      const answer = popErrorScope.call(this);
      const error = hasNoRoom && new GPUOutOfMemoryError("no room");
      hasNoRoom = false;
      return answer.then((real) => error || real);
    };
    return Promise.all([refusal(run.step(20)), refusal(model.eval(digits, { device: "gpu" }))]);
  }, GOAL);
  expect(outcomes).toEqual(["no error", expect.stringMatching(/^OutOfMemory: .* ran out of memory/)]);
});

test("a device that lacks the precision gives a notice", async ({ page }) => {
  await openPackage(page);
  const notices = await page.evaluate(async () => {
    const notices: string[] = [];
    for (const precision of ["f16", "f32", "f64"] as const) {
      await backdrive.openDevice("cpu", { precision, notice: (text) => notices.push(text) });
    }
    return notices;
  });
  expect(notices).toEqual([expect.stringContaining("has no f16, so its jobs run in f32")]);
});

test("without WebGPU, auto takes the CPU path and says why", async ({ page }) => {
  await page.addInitScript(() => Reflect.deleteProperty(Navigator.prototype, "gpu"));
  await openPackage(page);
  const seen = await page.evaluate(async () => ({
    info: (await backdrive.openDevice()).info,
    refused: await refusal(model.eval(seven, { device: "gpu" })),
  }));
  expect(seen.info).toMatchObject({
    kind: "cpu",
    name: expect.stringContaining("SIMD"),
    whyNoGpu: "no GPU adapter was found",
  });
  expect(seen.refused).toMatch(/^Device: .*a browser that has WebGPU/s);
});
