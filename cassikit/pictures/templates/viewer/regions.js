// The regions, and their list.
//
// A region's edges are shares of the height and width, so that cubes of different sizes show the same place.
// A box is the same in one cube's pixels, with the bottom and right left out.

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c564b", "#7f7f7f"];
const regions = [];
let chosen;
let regionsMade = 0;

// The pixels that a region touches. The slack absorbs the rounding of its shares.
function boxOf(region, { height, width }) {
  const slack = 1e-6;
  return {
    top: Math.floor(region.top * height + slack),
    left: Math.floor(region.left * width + slack),
    bottom: Math.ceil(region.bottom * height - slack),
    right: Math.ceil(region.right * width - slack),
  };
}

function place(region, box, { height, width }) {
  Object.assign(region, {
    top: box.top / height,
    left: box.left / width,
    bottom: box.bottom / height,
    right: box.right / width,
    spectra: new WeakMap(),
  });
}

// A region in the file's own pixels, as `cassikit spectrum --region` takes it.
function regionText(region, cube) {
  const box = boxOf(region, cube);
  const span = (start, stop) => {
    const [first, end] = [start * cube.shrink, stop * cube.shrink];
    return end - first === 1 ? first : `${first}:${end}`;
  };
  return `${span(box.top, box.bottom)},${span(box.left, box.right)}`;
}

// The box that such a text names, or null if it names none within the cube.
function parseBox(text, cube) {
  const match = text.replaceAll(" ", "").match(/^(\d+)(?::(\d+))?,(\d+)(?::(\d+))?$/);
  if (!match) return null;
  const span = (start, stop = Number(start) + 1) =>
    Number(stop) > Number(start) ? [Math.floor(start / cube.shrink), Math.ceil(stop / cube.shrink)] : [0, Infinity];
  const [top, bottom] = span(match[1], match[2]);
  const [left, right] = span(match[3], match[4]);
  return bottom <= cube.height && right <= cube.width ? { top, left, bottom, right } : null;
}

// What `measure` gives for each band. It is kept until the region moves.
function spectrumOf(region, cube, frame) {
  if (!region.spectra.has(cube)) region.spectra.set(cube, []);
  const box = boxOf(region, cube);
  return (region.spectra.get(cube)[frame] ??= cube.wavelengths.map((_, band) => measure(cube, frame, band, box)));
}

// Add a pixel in the middle of the view, and choose it.
function addRegion() {
  const [cube] = cubes;
  const row = $("region").content.firstElementChild.cloneNode(true);
  const [radio, name, text, remove] = row.children;
  const colour = COLOURS.find((free) => regions.every((other) => other.colour !== free));
  const region = { name: `Region ${++regionsMade}`, colour, row };
  const [top, left] = [(view.top + view.size / 2) * cube.height, (view.left + view.size / 2) * cube.width].map(Math.floor);
  place(region, { top, left, bottom: top + 1, right: left + 1 }, cube);

  row.style.setProperty("--colour", colour);
  name.value = region.name;
  name.oninput = () => {
    region.name = name.value;
    drawRegions();
  };
  radio.onchange = name.onfocus = text.onfocus = () => {
    chosen = region;
    drawRegions();
  };
  text.onchange = () => {
    const box = parseBox(text.value, cube);
    const whole = `0:${cube.height * cube.shrink},0:${cube.width * cube.shrink}`;
    text.setCustomValidity(box ? "" : `Give rows and then columns, within ${whole}.`);
    if (!text.reportValidity()) return;
    place(region, box, cube);
    drawRegions();
  };
  remove.onclick = () => {
    regions.splice(regions.indexOf(region), 1);
    row.remove();
    if (chosen === region) chosen = regions.at(-1);
    drawRegions();
  };
  $("regions").append(row);
  regions.push(region);
  chosen = region;
}

// Each region has a colour of its own, so there are no more of them than colours.
function canAddRegion() {
  return regions.length < COLOURS.length;
}

function listRegions() {
  for (const region of regions) {
    const [radio, , text, remove] = region.row.children;
    radio.checked = region === chosen;
    remove.disabled = regions.length === 1;
    if (text === document.activeElement) continue; // It is being typed in.
    text.value = regionText(region, cubes[0]);
    text.setCustomValidity("");
  }
  $("add").disabled = !canAddRegion();
  const readings = shownCubes().map(reading).filter(Boolean);
  $("readings").replaceChildren(...readings.map((textContent) => Object.assign(document.createElement("p"), { textContent })));
}

// The chosen region's value in the current band of a cube, in words.
function reading(cube) {
  const { frame, band } = positionIn(cube);
  if (frame < 0 || band < 0) return "";
  const { mean, std, sigma } = spectrumOf(chosen, cube, frame)[band];
  const parts = [format(mean, 4)];
  if (std !== undefined && area(boxOf(chosen, cube)) > 1) parts.push(`spread ${format(std, 2)}`);
  if (sigma !== undefined) parts.push(`σ ${format(sigma, 2)}`);
  return `${cube.name}, ${cube.wavelengths[band].toFixed(1)} nm: ${parts.join(", ")}`;
}
