import { load } from "./digits.mjs";

// The model's images count the ink in each 4x4 block of a 32x32 bitmap that the digit fills.
const SIDE = 8;
const BLOCK = 4;
const BITMAP = SIDE * BLOCK;
const DIGIT = { width: 17, height: 27, pen: 5.5 };

const [pad, answer, odds, clear] = ["pad", "answer", "odds", "clear"].map((id) => document.getElementById(id));
const model = await load();
const meters = Array.from({ length: 10 }, () =>
  odds.appendChild(document.createElement("li")).appendChild(document.createElement("meter")),
);
let strokes = [];

function draw(context, pen, place = (point) => point) {
  Object.assign(context, { lineWidth: pen, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  for (const stroke of strokes) {
    context.moveTo(...place(stroke[0]));
    for (const point of stroke) context.lineTo(...place(point));
  }
  context.stroke();
}

/** The strokes, centred and scaled as the model's digits were. */
function image() {
  const [xs, ys] = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { middle: (low + high) / 2, length: Math.max(high - low, 1) };
  });
  const tall = DIGIT.height / ys.length;
  const wide = Math.min(DIGIT.width / xs.length, tall);
  const context = new OffscreenCanvas(BITMAP, BITMAP).getContext("2d");
  draw(context, DIGIT.pen, ([x, y]) => [BITMAP / 2 + (x - xs.middle) * wide, BITMAP / 2 + (y - ys.middle) * tall]);

  const { data } = context.getImageData(0, 0, BITMAP, BITMAP);
  const counts = new Float32Array(SIDE * SIDE);
  for (let y = 0; y < BITMAP; y++) {
    for (let x = 0; x < BITMAP; x++) {
      const alpha = data[(y * BITMAP + x) * 4 + 3];
      counts[Math.floor(y / BLOCK) * SIDE + Math.floor(x / BLOCK)] += alpha / 255;
    }
  }
  return counts;
}

function update() {
  const context = pad.getContext("2d");
  context.reset();
  draw(context, 16);
  const probabilities = strokes.length ? model.run({ images: image() }).probabilities : [];
  meters.forEach((meter, digit) => (meter.value = probabilities[digit] ?? 0));
  const best = Math.max(...probabilities);
  answer.value = strokes.length ? `${probabilities.indexOf(best)} (${Math.round(100 * best)}%)` : "Ready";
}

pad.onpointerdown = (event) => {
  pad.setPointerCapture(event.pointerId);
  strokes.push([[event.offsetX, event.offsetY]]);
  update();
};
pad.onpointermove = (event) => {
  if (!pad.hasPointerCapture(event.pointerId)) return;
  strokes.at(-1).push([event.offsetX, event.offsetY]);
  update();
};
clear.onclick = () => {
  strokes = [];
  update();
};
update();
