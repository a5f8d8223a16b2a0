const COLOURS = ["#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f"];
const slider = document.getElementById("band");
const tint = document.getElementById("tint");
const chart = document.getElementById("spectrum");
// As shares of the height and width, so that cubes of different sizes show the same place.
const point = { down: 0.5, across: 0.5 };
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// The inverse of `_pack` in viewer.py.
async function load(section, index) {
  const [header, packed] = section.querySelectorAll("script");
  const cube = JSON.parse(header.textContent);
  const text = atob(packed.textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Int16Array(await new Response(stream).arrayBuffer());
  for (let i = 1; i < codes.length; i++) codes[i] += codes[i - 1];
  const value = (band, pixel) => {
    const code = codes[band * cube.height * cube.width + pixel];
    return code * Math.abs(code) * cube.unit;
  };
  const colour = COLOURS[index % COLOURS.length];
  section.style.setProperty("--colour", colour);
  const canvas = Object.assign(section.querySelector("canvas"), { width: cube.width, height: cube.height });
  if (cube.width < 200) section.style.imageRendering = "pixelated";
  return { ...cube, section, canvas, colour, value };
}

function nearestBand(cube) {
  const distances = cube.wavelengths.map((nm) => Math.abs(nm - wavelengths[slider.value]));
  return distances.indexOf(Math.min(...distances));
}

function drawBands() {
  const band = Number(slider.value);
  document.getElementById("wavelength").value = `${band + 1} of ${wavelengths.length}: ${wavelengths[band].toFixed(1)} nm`;
  for (const cube of cubes) {
    const nearest = nearestBand(cube);
    const [red, green, blue] = tint.checked ? cube.tints[nearest] : [255, 255, 255];
    const image = new ImageData(cube.width, cube.height);
    for (let pixel = 0; pixel < cube.width * cube.height; pixel++) {
      const level = clamp(cube.value(nearest, pixel) / cube.white, 0, 1) ** (1 / 2.2);
      image.data[4 * pixel] = red * level;
      image.data[4 * pixel + 1] = green * level;
      image.data[4 * pixel + 2] = blue * level;
      image.data[4 * pixel + 3] = 255;
    }
    cube.canvas.getContext("2d").putImageData(image, 0, 0);
  }
  drawSpectra();
}

function draw(tag, attributes, text = "") {
  const element = chart.appendChild(document.createElementNS(chart.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
}

function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= 6);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(6)));
}

function drawSpectra() {
  const spectra = cubes.map((cube) => {
    const row = Math.min(cube.height - 1, Math.floor(point.down * cube.height));
    const column = Math.min(cube.width - 1, Math.floor(point.across * cube.width));
    const spectrum = cube.wavelengths.map((_, band) => cube.value(band, row * cube.width + column));
    const band = nearestBand(cube);
    cube.section.querySelector(".reading").textContent =
      `Row ${row * cube.shrink}, column ${column * cube.shrink}, ` +
      `${cube.wavelengths[band].toFixed(1)} nm: ${Number(spectrum[band].toPrecision(3))}`;
    for (const mark of cube.section.querySelectorAll(".mark")) {
      mark.style.top = `${(100 * (row + 0.5)) / cube.height}%`;
      mark.style.left = `${(100 * (column + 0.5)) / cube.width}%`;
    }
    return spectrum.map((value) => value / cube.divisor);
  });
  const all = cubes.flatMap((cube) => cube.wavelengths);
  const [first, last] = [Math.min(...all) - 1, Math.max(...all) + 1];
  const [low, high] = [Math.min(0, ...spectra.flat()), 1.08 * Math.max(0, ...spectra.flat()) || 1];
  const x = (nm) => 56 + (330 * (nm - first)) / (last - first);
  const y = (value) => 258 - (248 * (value - low)) / (high - low);
  chart.replaceChildren();
  for (const value of ticks(low, high)) {
    draw("line", { x1: x(first), x2: x(last), y1: y(value), y2: y(value), stroke: "#e3e6ea" });
    draw("text", { x: 50, y: y(value) + 4, "text-anchor": "end" }, value);
  }
  for (const nm of ticks(first, last)) draw("text", { x: x(nm), y: 275, "text-anchor": "middle" }, nm);
  draw("text", { x: 221, y: 294, "text-anchor": "middle" }, "Wavelength, nm");
  const at = x(wavelengths[slider.value]);
  draw("line", { x1: at, x2: at, y1: y(low), y2: y(high), stroke: "#59616b", "stroke-dasharray": "3 3" });
  cubes.forEach((cube, index) => {
    const points = spectra[index].map((value, band) => [x(cube.wavelengths[band]), y(value)]).join(" ");
    draw("polyline", { points, fill: "none", stroke: cube.colour, "stroke-width": 2 });
  });
}

function moveTo(down, across) {
  Object.assign(point, { down: clamp(down, 0, 1), across: clamp(across, 0, 1) });
  drawSpectra();
}

const cubes = await Promise.all([...document.querySelectorAll("section")].map(load));
// The slider runs over the cube that has the most bands, and the others show their nearest.
const wavelengths = cubes.map((cube) => cube.wavelengths).reduce((a, b) => (b.length > a.length ? b : a));
for (const cube of cubes) {
  for (const picture of cube.section.querySelectorAll(".picture")) {
    picture.onpointerdown = picture.onpointermove = (event) => {
      const box = picture.getBoundingClientRect();
      if (event.buttons) moveTo((event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width);
    };
    picture.onkeydown = (event) => {
      const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
      if (!move) return;
      event.preventDefault();
      moveTo(point.down + move[0] / cube.height, point.across + move[1] / cube.width);
    };
  }
}
slider.max = wavelengths.length - 1;
slider.value = wavelengths.length >> 1;
slider.oninput = tint.oninput = drawBands;
drawBands();
