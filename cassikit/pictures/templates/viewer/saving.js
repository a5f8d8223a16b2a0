// Saving spectra, pictures and plots as files.

function download(blob, stem, suffix) {
  const name = stem.replace(/[^\p{L}\p{N}.−]+/gu, "-").replace(/^[-.]+|[-.]+$/g, "");
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: `${name}.${suffix}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Text that a spreadsheet would take for a formula gets an apostrophe in front.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=[\t\r]|\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
}

// Every region of every cube and frame, in the cubes' own units, whatever the plot is divided by.
function saveSpectra() {
  const rows = ["cube,region,place,frame,wavelength_nm,mean,std,sigma,pixels,precision"];
  for (const cube of shownCubes()) {
    for (const region of regions) {
      const names = [cube.name, region.name, regionText(region, cube)];
      const pixels = area(boxOf(region, cube)) * cube.shrink ** 2;
      (cube.frames ?? [null]).forEach((number, frame) => {
        spectrumOf(region, cube, frame).forEach(({ mean, std, sigma }, band) => {
          const measured = [mean, std, sigma].map((value) => value && Number(value.toPrecision(6)));
          const error = Number(precision(cube, frame, band).toPrecision(3));
          rows.push([...names, number, cube.wavelengths[band], ...measured, pixels, error].map(cell).join(","));
        });
      });
    }
  }
  download(new Blob([rows.join("\r\n"), "\r\n"], { type: "text/csv" }), "spectra", "csv");
}

// The picture as it is in sight, with its title and colour bar, and no smaller than the cube.
function savePicture(picture) {
  const { cube, caption, scale } = picture;
  const width = Math.max(150, Math.min(400, (1600 * cube.width) / cube.height));
  const density = Math.max(2, (cube.width * view.size) / width);
  const [image, bar, sheet] = [0, 1, 2].map(() => document.createElement("canvas"));
  paintView(picture, image, width, density);
  paintBar(picture, bar, width, density);
  const [margin, heading, height] = [6, 24, image.height / density];
  const context = blankCanvas(sheet, width + 2 * margin, heading + height + (scale ? 26 : 0) + margin, density);
  const title = [cube.name, caption, ...(cube.frames ? [`frame ${currentFrame()}`] : [])].join(", ");
  context.fillStyle = "#fff";
  context.fillRect(0, 0, sheet.width, sheet.height);
  context.fillStyle = "#1c2024";
  context.fillText(title, margin, 17, width);
  context.imageSmoothingEnabled = false;
  context.drawImage(image, margin, heading, width, height);
  context.drawImage(bar, margin, heading + height, width, 26);
  sheet.toBlob((blob) => download(blob, title, "png"));
}

function svgText(svg) {
  const copy = svg.cloneNode(true);
  for (const side of ["width", "height"]) copy.setAttribute(side, svg.viewBox.baseVal[side]);
  return new XMLSerializer().serializeToString(copy);
}

function savePlotAsSvg(plot) {
  download(new Blob([svgText(plot.querySelector("svg"))], { type: "image/svg+xml" }), plot.id, "svg");
}

async function savePlotAsPng(plot) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(svgText(plot.querySelector("svg")))}`;
  await image.decode();
  const sheet = document.createElement("canvas");
  blankCanvas(sheet, image.width, image.height, 4).drawImage(image, 0, 0);
  sheet.toBlob((blob) => download(blob, plot.id, "png"));
}
