// The controls, and what each of them redraws.

// Cubes whose brightness differs by more than this may be in different units, and the page says so.
const SAME_UNITS = 4;
const cubes = await Promise.all([...document.querySelectorAll(".cube")].map(loadCube));
const wavelengths = sliderWavelengths(cubes);
const frames = [...new Set(cubes.flatMap((cube) => cube.frames ?? []))].sort((a, b) => a - b);
const pairs = cubes.flatMap((b, index) => cubes.slice(index + 1).map((a) => [a, b])).filter(([a, b]) => sharedBands(a, b).length);
let compared = null;
let whiteRegion = null;
let playing = null;

const shownCubes = () => (compared ? [...cubes, compared] : cubes);
const allPictures = () => shownCubes().flatMap((cube) => cube.pictures);
const currentWavelength = () => wavelengths[$("band").value];
const currentFrame = () => frames[$("frame").value];
const positionIn = (cube) => ({ frame: frameAt(cube, currentFrame()), band: bandAt(cube, currentWavelength()) });

function drawRegions() {
  listRegions();
  allPictures().forEach(paint);
  plotSpectra();
  plotHistory();
}

function draw(pictures = allPictures()) {
  $("wavelength").value = `${currentWavelength().toFixed(1)} nm`;
  $("frame-number").value = `Frame ${currentFrame()}`;
  $("gain").value = `×${format(gain(), 2)}`;
  $("cubes").style.setProperty("--cards", shownCubes().length);
  describeBrightness();
  pictures.forEach(shade);
  drawRegions();
}

function describeBrightness() {
  const [dimmest, brightest] = extent(cubes.map((cube) => cube.layers.value.white).filter(Boolean));
  const scales =
    $("stretch").value === "shared"
      ? "The pictures share one scale. To see the dim ones better, set Scale to per cube."
      : "Each picture now has its own scale, which its colour bar gives.";
  $("brightness").hidden = !(brightest > SAME_UNITS * dimmest);
  $("brightness").textContent = `These cubes differ ${format(brightest / dimmest, 2)} times in brightness. ${scales}`;
}

function slideTo(slider, index) {
  slider.value = index;
  slider.oninput();
}

function compare() {
  const [section, pair] = [$("difference"), pairs[$("pair").value]];
  section.hidden = !pair;
  compared = pair ? { ...difference(...pair), section } : null;
  if (compared) {
    compared.pictures = picturesOf(compared);
    section.querySelector("h2").textContent = compared.name;
    const offset = compared.offset > 0.05 ? ` Their centres differ by up to ${format(compared.offset, 2)} nm.` : "";
    section.querySelector(".note").textContent = `Over ${compared.wavelengths.length} shared bands.${offset}`;
  }
  draw();
}

function togglePlay() {
  const advance = () => slideTo($("frame"), ($("frame").valueAsNumber + 1) % frames.length);
  clearInterval(playing);
  playing = playing ? null : setInterval(advance, 200);
  $("play").textContent = playing ? "Pause" : "Play";
}

// The bands and frames.
$("band").max = wavelengths.length - 1;
$("band").value = nearest(wavelengths, cubes[0].wavelengths[cubes[0].wavelengths.length >> 1]);
$("band").oninput = () => draw(allPictures().filter(({ kind }) => !WITHOUT_BAND.includes(kind)));
$("frame").max = Math.max(0, frames.length - 1);
$("frame").oninput = () => draw();
$("time").hidden = $("history").hidden = !frames.length;
$("play").onclick = togglePlay;

// The pictures.
for (const cube of cubes) cube.pictures = picturesOf(cube);
$("exposure").oninput = $("stretch").onchange = $("palette").onchange = () => draw();
$("zoom-in").onclick = () => zoom(2);
$("zoom-out").onclick = () => zoom(0.5);
$("fit").onclick = () => zoom(view.size);
$("balance").onchange = () => {
  whiteRegion = $("balance").checked ? { ...chosen } : null;
  draw();
};
pairs.forEach(([a, b], index) => $("pair").add(new Option(`${a.name} − ${b.name}`, index)));
$("compare").hidden = !pairs.length;
$("pair").onchange = compare;

// The regions and plots.
if (!cubes.some((cube) => cube.layers.sigma)) $("shade").remove(0);
$("shade").onchange = $("normalise").onchange = window.onresize = drawRegions;
$("add").onclick = () => {
  addRegion();
  drawRegions();
};
$("csv").onclick = saveSpectra;
for (const plot of document.querySelectorAll(".plot")) {
  plot.querySelector(".svg").onclick = () => savePlotAsSvg(plot);
  plot.querySelector(".png").onclick = () => savePlotAsPng(plot);
}

$("status").hidden = true;
addRegion();
draw();
