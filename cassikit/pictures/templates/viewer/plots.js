// The plots of spectra and of time. They carry their own legend and styles, so that they can be saved as they are.

const DASHES = ["", "7 3", "2 3", "9 3 2 3", "13 4", "9 3 2 3 2 3"];
const SHADINGS = { sigma: "the reconstruction's σ", std: "the spread of the region's pixels" };

// A line for each region of each cube. Colours tell regions apart or, if there is only one, cubes.
function linesFor(shown, pointsOf) {
  return regions.flatMap((region) =>
    shown.map((cube) => {
      const index = shownCubes().indexOf(cube);
      const style =
        regions.length === 1
          ? { colour: COLOURS[index % COLOURS.length], dash: DASHES[Math.floor(index / COLOURS.length) % DASHES.length] }
          : { colour: region.colour, dash: DASHES[index % DASHES.length] };
      return { label: `${cube.name}, ${region.name}`, points: pointsOf(region, cube), ...style };
    }),
  );
}

function point(x, measured, divisor = 1) {
  return { x, y: measured.mean / divisor, margin: (measured[$("shade").value] ?? 0) / divisor };
}

function plotSpectra() {
  const svg = $("spectra").querySelector("svg");
  const normalised = $("normalise").checked;
  const shown = shownCubes().filter((cube) => positionIn(cube).frame >= 0);
  const lines = linesFor(shown, (region, cube) => {
    const spectrum = spectrumOf(region, cube, positionIn(cube).frame);
    const divisor = (normalised && Math.max(...spectrum.map(({ mean }) => Math.abs(mean)))) || 1;
    return spectrum.map((measured, band) => point(cube.wavelengths[band], measured, divisor));
  });
  const notes = [cubes.some((cube) => cube.assumed) && "assumed", frames.length && `in frame ${currentFrame()}`];
  drawPlot(svg, lines, {
    xTitle: ["Wavelength, nm", ...notes.filter(Boolean)].join(", "),
    yTitle: normalised ? "Share of each line's own peak" : svg.dataset.values,
    marker: currentWavelength(),
    pick: (nm) => slideTo($("band"), nearest(wavelengths, nm)),
  });
}

function plotHistory() {
  if (!frames.length) return;
  const svg = $("history").querySelector("svg");
  const shown = shownCubes().filter((cube) => cube.frames && positionIn(cube).band >= 0);
  const lines = linesFor(shown, (region, cube) => {
    const [{ band }, box] = [positionIn(cube), boxOf(region, cube)];
    return cube.frames.map((number, frame) => point(number, measure(cube, frame, band, box)));
  });
  drawPlot(svg, lines, {
    xTitle: `Frame, in the band at ${currentWavelength().toFixed(1)} nm`,
    yTitle: svg.dataset.values,
    marker: currentFrame(),
    pick: (number) => slideTo($("frame"), nearest(frames, number)),
    whole: true,
  });
}

// About five round numbers within a range.
function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= 6);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function extent(numbers) {
  return numbers.reduce(([low, high], number) => [Math.min(low, number), Math.max(high, number)], [Infinity, -Infinity]);
}

// `marker` is a place along x to mark, `pick` is called with a place that is clicked, and `whole` numbers x in integers.
function drawPlot(svg, lines, { xTitle, yTitle, marker, pick, whole = false }) {
  const draw = (tag, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  };
  const points = lines.flatMap((line) => line.points);
  const [first, last] = extent([marker - 0.5, marker + 0.5, ...points.map(({ x }) => x)]);
  const [least, most] = extent([0, ...points.flatMap(({ y, margin }) => [y - margin, y + margin])]);
  const [low, high] = [1.05 * least, least < most ? 1.05 * most : 1];
  const width = svg.clientWidth;
  const [left, right, top, bottom] = [66, width - 20, 8, Math.round(0.6 * Math.min(width, 480))];
  const x = (value) => left + ((right - left) * (value - first)) / (last - first);
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);

  svg.replaceChildren();
  draw("rect", { width: "100%", height: "100%", fill: "#fff" });
  for (const value of ticks(low, high)) {
    draw("line", { x1: left, x2: right, y1: y(value), y2: y(value), stroke: value ? "#e3e6ea" : "#59616b" });
    draw("text", { class: "y", x: left - 6, y: y(value), dy: 4, "text-anchor": "end" }, format(value));
  }
  for (const value of ticks(first, last).filter((tick) => !whole || Number.isInteger(tick))) {
    draw("line", { x1: x(value), x2: x(value), y1: top, y2: bottom, stroke: "#e3e6ea" });
    draw("text", { x: x(value), y: bottom + 16, "text-anchor": "middle" }, format(value, 6));
  }
  draw("text", { x: (left + right) / 2, y: bottom + 34, "text-anchor": "middle" }, xTitle);
  draw("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, yTitle);
  draw("line", { x1: x(marker), x2: x(marker), y1: top, y2: bottom, stroke: "#59616b", "stroke-dasharray": "2 3" });

  if (!lines.length) draw("text", { x: left + 8, y: top + 30 }, "Nothing to plot here. Move a slider.");

  // All shading goes under all lines, and is fainter where much of it overlaps.
  const edge = (points, side) => points.map((point) => [x(point.x), y(point.y + side * point.margin)]);
  const opacity = clamp(0.4 / lines.length, 0.07, 0.2);
  for (const { points, colour } of lines) {
    draw("polygon", { points: [...edge(points, 1), ...edge(points, -1).reverse()].join(" "), fill: colour, opacity });
  }
  let baseline = bottom + 38;
  for (const { label, points, colour, dash } of lines) {
    const stroke = { fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": dash };
    draw("polyline", { points: edge(points, 0).join(" "), ...stroke });
    if (points.length === 1) draw("circle", { cx: x(points[0].x), cy: y(points[0].y), r: 3, fill: colour });
    baseline += 17;
    draw("line", { x1: 4, x2: 36, y1: baseline - 4, y2: baseline - 4, ...stroke });
    const entry = draw("text", { class: "legend", x: 44, y: baseline }, label);
    if (entry.getComputedTextLength() > right - 44) entry.setAttribute("font-size", (12 * (right - 44)) / entry.getComputedTextLength());
  }
  if (points.some(({ margin }) => margin)) {
    baseline += 17;
    draw("text", { x: 4, y: baseline, fill: "#59616b" }, `Shaded: ± ${SHADINGS[$("shade").value]}`);
  }
  const canvas = { viewBox: `0 0 ${width} ${baseline + 8}`, "font-family": FONT, "font-size": 12, fill: "#1c2024" };
  for (const [name, value] of Object.entries(canvas)) svg.setAttribute(name, value);
  svg.onclick = (event) => {
    const frame = svg.getBoundingClientRect();
    if (event.clientY - frame.top < bottom) pick(first + ((event.clientX - frame.left - left) / (right - left)) * (last - first));
  };
}
