// The pictures on their canvases, with the regions and colour bars.

const FONT = "system-ui, sans-serif";
// The part of every picture that is in sight, as shares of its height and width.
const view = { top: 0, left: 0, size: 1 };
const WITHOUT_BAND = ["colour", "rms"];

function picturesOf(cube) {
  cube.section.style.setProperty("--aspect", cube.width / cube.height);
  return [...cube.section.querySelectorAll("figure")].map((figure) => {
    const [canvas, bar] = figure.querySelectorAll("canvas");
    const source = Object.assign(document.createElement("canvas"), { width: cube.width, height: cube.height });
    const picture = { cube, kind: figure.dataset.kind, figure, canvas, bar, source };
    listenTo(picture);
    figure.querySelector("button").onclick = () => savePicture(picture);
    return picture;
  });
}

// Work out a picture's colours. It stays blank, and says why, if its cube lacks the current band or frame.
function shade(picture) {
  const { cube, kind, source } = picture;
  const { frame, band } = positionIn(cube);
  let shaded;
  if (frame < 0) shaded = { caption: `No frame ${currentFrame()}` };
  else if (band < 0 && !WITHOUT_BAND.includes(kind)) shaded = { caption: `No band at ${currentWavelength().toFixed(1)} nm` };
  else shaded = SHADERS[kind](cube, frame, band);
  source.getContext("2d").clearRect(0, 0, cube.width, cube.height);
  if (shaded.image) source.getContext("2d").putImageData(shaded.image, 0, 0);
  Object.assign(picture, { caption: shaded.caption, scale: shaded.scale });
  picture.figure.querySelector("span").textContent = shaded.caption;
  picture.canvas.setAttribute("aria-label", `${cube.name}, ${shaded.caption}`);
  picture.bar.hidden = kind === "colour" && !compared;
  picture.bar.setAttribute("aria-label", shaded.scale ? `From ${format(shaded.scale.low)} to ${format(shaded.scale.high)}` : "");
}

function paint(picture) {
  const width = picture.canvas.clientWidth;
  paintView(picture, picture.canvas, width, devicePixelRatio);
  paintBar(picture, picture.bar, width, devicePixelRatio);
}

// Size a canvas, with `density` of its pixels to each unit of the drawing.
function blankCanvas(canvas, width, height, density) {
  canvas.width = Math.max(1, Math.round(width * density));
  canvas.height = Math.max(1, Math.round(height * density));
  const context = canvas.getContext("2d");
  context.scale(density, density);
  context.font = `12px ${FONT}`;
  return context;
}

function paintView({ cube, source }, canvas, width, density) {
  const height = (width * cube.height) / cube.width;
  const context = blankCanvas(canvas, width, height, density);
  const x = (share) => ((share - view.left) / view.size) * width;
  const y = (share) => ((share - view.top) / view.size) * height;
  // Enlarged pixels stay square, so that no detail is made up.
  context.imageSmoothingEnabled = canvas.width < cube.width * view.size;
  context.imageSmoothingQuality = "high";
  context.drawImage(source, x(0), y(0), width / view.size, height / view.size);
  for (const region of regions) {
    const box = boxOf(region, cube);
    const [left, right] = [x(box.left / cube.width), x(box.right / cube.width)];
    const [top, bottom] = [y(box.top / cube.height), y(box.bottom / cube.height)];
    // The outline lies outside the region, and is large enough to be seen around one pixel.
    const [across, down] = [right - left, bottom - top].map((side) => Math.max(side + 4, 10));
    for (const [colour, thickness] of [[region === chosen ? "#fff" : "#000", 4], [region.colour, 2]]) {
      Object.assign(context, { strokeStyle: colour, lineWidth: thickness });
      context.strokeRect((left + right - across) / 2, (top + bottom - down) / 2, across, down);
    }
  }
}

function paintBar({ scale }, canvas, width, density) {
  const context = blankCanvas(canvas, width, 26, density);
  if (!scale) return;
  for (let x = 0; x < width; x++) {
    context.fillStyle = `rgb(${scale.colours[Math.round((x / (width - 1)) * (LEVELS - 1))]})`;
    context.fillRect(x, 3, 2, 8);
  }
  context.fillStyle = "#1c2024";
  for (const [share, alignment] of [[0, "left"], [0.5, "center"], [1, "right"]]) {
    context.textAlign = alignment;
    context.fillText(format(scale.low + share * (scale.high - scale.low)), share * width, 23);
  }
}

// Zoom so that one place, given as shares of the canvas, stays where it is.
function zoom(factor, down = 0.5, across = 0.5) {
  const longest = Math.max(...cubes.flatMap((cube) => [cube.height, cube.width]));
  const size = clamp(view.size / factor, Math.min(1, 4 / longest), 1);
  const shrinkage = view.size - size;
  view.size = size;
  panTo(view.top + down * shrinkage, view.left + across * shrinkage);
}

function panTo(top, left) {
  view.top = clamp(top, 0, 1 - view.size);
  view.left = clamp(left, 0, 1 - view.size);
  allPictures().forEach(paint);
}
