// From values to colours. Each kind of picture gives its `caption`, its `image` and any `scale` for a colour bar.

const LEVELS = 1024;
const srgb = (linear) => (linear <= 0.0031308 ? 12.92 * linear : 1.055 * linear ** (1 / 2.4) - 0.055);
const SRGB = Uint8ClampedArray.from({ length: 4 * LEVELS }, (_, level) => 255 * srgb(level / (4 * LEVELS - 1)));
const HEAT = ramp([[0, 0, 0], [70, 15, 110], [185, 50, 85], [248, 140, 20], [255, 250, 170]]);
const SIGNED = ramp([[20, 60, 140], [110, 165, 215], [255, 255, 255], [240, 140, 105], [150, 15, 30]]);

// A palette is LEVELS colours, from the bottom of the scale to its top.
function palette(colourAt) {
  return Array.from({ length: LEVELS }, (_, level) => colourAt(level / (LEVELS - 1)));
}

function ramp(stops) {
  return palette((share) => {
    const position = share * (stops.length - 1);
    const below = Math.min(Math.floor(position), stops.length - 2);
    return stops[below].map((start, channel) => start + (position - below) * (stops[below + 1][channel] - start));
  });
}

function bandPalette(cube, band) {
  if ($("palette").value === "heat") return HEAT;
  const tint = $("palette").value === "tint" ? cube.tints[band] : [255, 255, 255];
  return palette((share) => tint.map((channel) => channel * srgb(share)));
}

function gain() {
  return 2 ** $("exposure").valueAsNumber;
}

// The top of the scale for a layer: that of the brightest cube, unless each is to have its own.
function whiteOf(cube, kind) {
  const sharing = $("stretch").value === "shared" && cubes.includes(cube) ? cubes : [cube];
  return Math.max(...sharing.map((other) => other.layers[kind]?.white ?? 0)) || 1;
}

function rangeOf(cube, kind, values) {
  if ($("stretch").value === "band") {
    const [low, high] = robustRange(values);
    if (low < high) return [low, high];
  }
  return [0, whiteOf(cube, kind)];
}

// Exposure draws a range in towards its pivot.
function exposed([low, high], pivot = low) {
  return [low, high].map((end) => pivot + (end - pivot) / gain());
}

function mapped(cube, values, [low, high], colours) {
  const image = new ImageData(cube.width, cube.height);
  const pixels = new Uint32Array(image.data.buffer);
  const packed = new Uint32Array(Uint8ClampedArray.from(colours.flatMap((colour) => [...colour, 255])).buffer);
  const step = (LEVELS - 1) / (high - low);
  for (let pixel = 0; pixel < values.length; pixel++) {
    pixels[pixel] = packed[Math.round(clamp((values[pixel] - low) * step, 0, LEVELS - 1))];
  }
  return { image, scale: { low, high, colours } };
}

// A frame's linear red, green and blue. The last frame's are kept.
function linearRgb(cube, frame) {
  if (cube.rgb?.frame === frame) return cube.rgb.channels;
  const channels = [0, 1, 2].map(() => new Float32Array(cube.height * cube.width));
  cube.weights.forEach((weights, band) => {
    const values = plane(cube, frame, band);
    channels.forEach((sums, channel) => {
      const weight = weights[channel];
      for (let pixel = 0; pixel < values.length; pixel++) sums[pixel] += weight * values[pixel];
    });
  });
  cube.rgb = { frame, channels };
  return channels;
}

// The gains that make the white region grey and keep its luminance, or null if it lacks a primary.
function balanceGains(cube, frame) {
  const spectrum = spectrumOf(whiteRegion, cube, frame);
  const rgb = [0, 1, 2].map((channel) => spectrum.reduce((sum, { mean }, band) => sum + mean * cube.weights[band][channel], 0));
  const luminance = 0.2126 * rgb[0] + 0.7152 * rgb[1] + 0.0722 * rgb[2];
  return Math.min(...rgb) > 0 ? rgb.map((level) => luminance / level) : null;
}

const SHADERS = {
  colour(cube, frame) {
    const gains = whiteRegion && balanceGains(cube, frame);
    const image = new ImageData(cube.width, cube.height);
    const [data, top] = [image.data.fill(255), SRGB.length - 1];
    linearRgb(cube, frame).forEach((values, channel) => {
      const step = ((gains?.[channel] ?? 1) * gain() * top) / whiteOf(cube, "value");
      for (let pixel = 0; pixel < values.length; pixel++) {
        data[4 * pixel + channel] = SRGB[Math.round(clamp(values[pixel] * step, 0, top))];
      }
    });
    let caption = cube.visible ? "sRGB" : "False colour";
    if (gains) caption += `, balanced on ${regionText(whiteRegion, cube)}`;
    else if (whiteRegion) caption += ", not balanced: the region lacks red, green or blue";
    return { image, caption };
  },

  value(cube, frame, band) {
    const values = plane(cube, frame, band);
    const caption = `${cube.wavelengths[band].toFixed(1)} nm`;
    return { ...mapped(cube, values, exposed(rangeOf(cube, "value", values)), bandPalette(cube, band)), caption };
  },

  sigma(cube, frame, band) {
    const values = plane(cube, frame, band, cube.layers.sigma);
    const caption = `σ at ${cube.wavelengths[band].toFixed(1)} nm`;
    return { ...mapped(cube, values, exposed(rangeOf(cube, "sigma", values)), HEAT), caption };
  },

  rms(cube, frame) {
    const squares = new Float64Array(cube.height * cube.width);
    cube.wavelengths.forEach((_, band) => {
      const values = plane(cube, frame, band);
      for (let pixel = 0; pixel < values.length; pixel++) squares[pixel] += values[pixel] ** 2;
    });
    const values = squares.map((sum) => Math.sqrt(sum / cube.wavelengths.length));
    return { ...mapped(cube, values, exposed([0, whiteOf(cube, "value")]), HEAT), caption: "RMS, all bands" };
  },

  difference(cube, frame, band) {
    const values = plane(cube, frame, band);
    const limit = Math.max(...rangeOf(cube, "value", values).map(Math.abs));
    const caption = `${cube.wavelengths[band].toFixed(1)} nm`;
    return { ...mapped(cube, values, exposed([-limit, limit], 0), SIGNED), caption };
  },
};
