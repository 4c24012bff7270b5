// Times one case that web.py has prepared. Each time includes the copies in and out.
import { readFileSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const ROUNDS = 15;
const ROUND_MS = 50;
const WARM_UP_MS = 1500; // V8 compiles a function again, and better, once it has run for a while.
const TYPES = { float32: Float32Array, int64: BigInt64Array };

const folder = process.argv[2];
const require = createRequire(join(folder, "case.json"));
const ort = require("onnxruntime-web");
const { source, inputs } = require("./case.json");
const { load, outputs } = await import(pathToFileURL(join(folder, "model.mjs")));
const read = (file, type) => new type(new Uint8Array(readFileSync(join(folder, file))).buffer);

const ours = {};
const theirs = {};
inputs.forEach(({ name, dtype, shape }, i) => {
  ours[name] = Object.assign(read(`input_${i}`, TYPES[dtype]), { shape });
  theirs[name] = new ort.Tensor(dtype, ours[name], shape);
});
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(source), { executionProviders: ["wasm"] });
const model = await load();
const { name } = outputs[0];
const calls = [() => model.run(ours)[name], async () => (await session.run(theirs))[name].data];

async function milliseconds(call, least) {
  const start = performance.now();
  let count = 0;
  do {
    await call();
    count++;
  } while (performance.now() - start < least);
  return (performance.now() - start) / count;
}

const expected = read("expected", Float32Array);
const largest = (numbers) => numbers.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
const errors = [];
for (const call of calls) {
  errors.push(largest((await call()).map((y, i) => y - expected[i])) / largest(expected));
  await milliseconds(call, WARM_UP_MS);
}
if (!(errors[0] <= Math.max(1e-4, 2 * errors[1]))) throw new Error(`wrong answer: errors of ${errors}`);

const times = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  for (const [i, call] of calls.entries()) times[i].push(await milliseconds(call, ROUND_MS));
}
const [own, peer] = times.map((all) => all.sort((a, b) => a - b)[ROUNDS >> 1]);
const bytes = (...path) => statSync(join(...path)).size;
const code = bytes(folder, "model.wasm") + bytes(folder, "model.mjs");
const peerCode = bytes(dirname(require.resolve("onnxruntime-web")), "ort-wasm-simd-threaded.wasm");
console.log(
  `${basename(folder)}: ${own.toPrecision(3)} ms against ${peer.toPrecision(3)} ms, a ratio of ` +
    `${(own / peer).toFixed(2)}, from ${code} bytes of code against ${peerCode}`,
);
