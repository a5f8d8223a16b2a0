// The cubes' values, and what is measured from them.
//
// A cube has `layers`: its `value`, and perhaps its `sigma`. A layer's `values` run by frame, band, row and column.

const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
// Two cubes' bands are subtracted only if their centres are this close, in nm.
const SAME_BAND = 2;

async function loadCube(section) {
  const cube = JSON.parse(section.querySelector("script").textContent);
  for (const script of section.querySelectorAll("script[data-kind]")) {
    const layer = cube.layers[script.dataset.kind];
    layer.values = await unpack(script.textContent, layer, cube.height * cube.width);
    layer.precisions = layer.peaks.map((peak) => peak / layer.steps);
    script.remove();
  }
  return { ...cube, section };
}

// The inverse of `pack` in packing.py.
async function unpack(base64, { peaks, steps }, pixels) {
  const text = atob(base64);
  const compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float32Array(peaks.length * pixels);
  peaks.forEach((peak, index) => {
    const [low, high] = [2 * index * pixels, (2 * index + 1) * pixels];
    const unit = peak / steps ** 2;
    for (let pixel = 0, code = 0; pixel < pixels; pixel++) {
      code += bytes[low + pixel] + ((bytes[high + pixel] << 24) >> 16) - 128;
      values[index * pixels + pixel] = code * Math.abs(code) * unit;
    }
  });
  return values;
}

function plane(cube, frame, band, layer = cube.layers.value) {
  const pixels = cube.height * cube.width;
  const start = (frame * cube.wavelengths.length + band) * pixels;
  return layer.values.subarray(start, start + pixels);
}

function precision(cube, frame, band) {
  return cube.layers.value.precisions[frame * cube.wavelengths.length + band];
}

function nearest(numbers, target) {
  const distances = numbers.map((number) => Math.abs(number - target));
  return distances.indexOf(Math.min(...distances));
}

// The band that covers a wavelength, or -1. A band reaches the usual spacing, but only half of it past the ends.
function bandAt({ wavelengths }, nm) {
  const spacings = wavelengths.slice(1).map((next, band) => next - wavelengths[band]);
  const usual = spacings.sort((a, b) => a - b)[spacings.length >> 1] ?? 0;
  const band = nearest(wavelengths, nm);
  const reach = wavelengths[0] < nm && nm < wavelengths.at(-1) ? usual : usual / 2;
  return Math.abs(wavelengths[band] - nm) <= Math.max(reach, SAME_BAND) ? band : -1;
}

// The place of a frame among those that a cube holds, or -1. A single cube stands still.
function frameAt(cube, number) {
  return cube.frames ? cube.frames.indexOf(number) : 0;
}

// The slider's wavelengths: those of the cube with most bands, and any that are needed to reach other bands.
function sliderWavelengths(cubes) {
  const stops = [];
  for (const cube of cubes.toSorted((a, b) => b.wavelengths.length - a.wavelengths.length)) {
    const reached = new Set(stops.map((nm) => bandAt(cube, nm)));
    stops.push(...cube.wavelengths.filter((_, band) => !reached.has(band)));
  }
  return stops.sort((a, b) => a - b);
}

// The mean and standard deviation of one band within a box, and the mean of its σ.
function measure(cube, frame, band, box) {
  const moments = (values) => {
    const first = values[box.top * cube.width + box.left];
    let [sum, squares] = [0, 0];
    for (let row = box.top; row < box.bottom; row++) {
      for (let pixel = row * cube.width + box.left; pixel < row * cube.width + box.right; pixel++) {
        sum += values[pixel] - first;
        squares += (values[pixel] - first) ** 2;
      }
    }
    const offset = sum / area(box);
    return { mean: first + offset, std: Math.sqrt(Math.max(0, squares / area(box) - offset ** 2)) };
  };
  const { mean, std } = moments(plane(cube, frame, band));
  const sigma = cube.layers.sigma && moments(plane(cube, frame, band, cube.layers.sigma)).mean;
  // Averaged pixels vary less than the file's own, so their spread would mislead.
  return { mean, std: cube.shrink === 1 ? std : undefined, sigma };
}

function area(box) {
  return (box.bottom - box.top) * (box.right - box.left);
}

// The range that holds all but the outermost 0.2% at either end, from a sample.
function robustRange(values) {
  const stride = Math.ceil(values.length / 20000) | 1;
  const sample = Float32Array.from({ length: Math.ceil(values.length / stride) }, (_, i) => values[i * stride]).sort();
  const margin = Math.floor(sample.length / 500);
  return [sample[margin], sample[sample.length - 1 - margin]];
}

// The pairs of bands, one of each cube, that can be subtracted.
function sharedBands(a, b) {
  if (a.height !== b.height || a.width !== b.width || a.shrink !== b.shrink) return [];
  return a.wavelengths
    .map((nm, band) => [band, nearest(b.wavelengths, nm)])
    .filter(([inA, inB]) => nearest(a.wavelengths, b.wavelengths[inB]) === inA)
    .filter(([inA, inB]) => Math.abs(a.wavelengths[inA] - b.wavelengths[inB]) <= SAME_BAND);
}

// The cube a − b, over the bands and frames that both have.
function difference(a, b) {
  const bands = sharedBands(a, b);
  const frames = (a.frames ?? b.frames)?.filter((number) => frameAt(b, number) >= 0) ?? null;
  const pixels = a.height * a.width;
  const values = new Float32Array((frames?.length ?? 1) * bands.length * pixels);
  const precisions = [];
  for (const number of frames ?? [0]) {
    const [frameA, frameB] = [frameAt(a, number), frameAt(b, number)];
    for (const [inA, inB] of bands) {
      const [first, second] = [plane(a, frameA, inA), plane(b, frameB, inB)];
      const start = precisions.length * pixels;
      for (let pixel = 0; pixel < pixels; pixel++) values[start + pixel] = first[pixel] - second[pixel];
      precisions.push(precision(a, frameA, inA) + precision(b, frameB, inB));
    }
  }
  const [low, high] = robustRange(values);
  return {
    name: `${a.name} − ${b.name}`,
    height: a.height,
    width: a.width,
    shrink: a.shrink,
    frames,
    wavelengths: bands.map(([inA]) => a.wavelengths[inA]),
    offset: Math.max(...bands.map(([inA, inB]) => Math.abs(a.wavelengths[inA] - b.wavelengths[inB]))),
    layers: { value: { values, precisions, white: Math.max(-low, high) } },
  };
}

// A number to so many significant digits, with an exponent only where that is shorter.
function format(value, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return isPlain ? String(rounded) : rounded.toExponential();
}
