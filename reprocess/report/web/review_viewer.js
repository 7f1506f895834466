// Dedisperses and bins waterfalls in the browser, so that a change needs no request.
const SHOWN_BIN_COUNT = 128;
const DEFAULT_ROW_COUNT = 32;
const NOISE_RANGE_SIGMA = [-2, 4];
const PROFILE_FRACTION = 0.2; // of a canvas's height

let waterfalls = []; // the candidate's beam first

function decodeWaterfall(waterfall) {
  const bytes = Uint8Array.from(atob(waterfall.data), (character) => character.charCodeAt(0));
  const rowCount = waterfall.delays_ms.length;
  return { ...waterfall, values: new Int8Array(bytes.buffer), rowCount, binCount: bytes.length / rowCount };
}

// Returns the image and its profile, both in units of the noise.
function binWaterfall(waterfall, dm, binMs, rowCount) {
  const timeFactor = Math.max(1, Math.round(binMs / waterfall.bin_ms));
  const width = Math.min(SHOWN_BIN_COUNT, Math.floor(waterfall.binCount / timeFactor));
  const height = Math.min(rowCount, waterfall.rowCount);
  const firstBin = Math.floor((waterfall.binCount - width * timeFactor) / 2);
  const [image, counts] = [0, 0].map(() => new Float32Array(width * height));
  const [profile, profileCounts] = [0, 0].map(() => new Float32Array(width));
  waterfall.delays_ms.forEach((delayMs, row) => {
    const start = firstBin + Math.round(((dm - waterfall.dm) * delayMs) / waterfall.bin_ms);
    const offset = Math.floor((row * height) / waterfall.rowCount) * width;
    const stop = Math.min(start + width * timeFactor, waterfall.binCount);
    for (let bin = Math.max(start, 0); bin < stop; bin++) {
      const value = waterfall.values[row * waterfall.binCount + bin];
      if (value === waterfall.missing) continue;
      const column = Math.floor((bin - start) / timeFactor);
      image[offset + column] += value;
      counts[offset + column]++;
      profile[column] += value;
      profileCounts[column]++;
    }
  });
  const normalise = (sums, n) => sums.map((sum, i) => (sum * waterfall.scale) / Math.sqrt(n[i] || 1));
  const startMs = waterfall.start_ms + firstBin * waterfall.bin_ms;
  const stopMs = startMs + width * timeFactor * waterfall.bin_ms;
  return { width, height, startMs, stopMs, image: normalise(image, counts), profile: normalise(profile, profileCounts) };
}

function drawWaterfall({ width, height, image, profile }, canvasWidth) {
  const [low, minHigh] = NOISE_RANGE_SIGMA;
  const high = Math.max(minHigh, image.toSorted()[Math.floor(0.998 * image.length)]);
  const pixels = new ImageData(width, height);
  image.forEach((sigma, index) => {
    const fraction = Math.min(Math.max((sigma - low) / (high - low), 0), 1);
    const colour = 3 * Math.round(fraction * (config.palette.length / 3 - 1));
    for (let i = 0; i < 3; i++) pixels.data[4 * index + i] = config.palette[colour + i];
    pixels.data[4 * index + 3] = 255;
  });
  const source = createElement("canvas", { width, height });
  source.getContext("2d").putImageData(pixels, 0, 0);

  const canvas = createElement("canvas", { width: canvasWidth, height: (canvasWidth * 5) / 8 });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: false, lineWidth: 1.5 });
  const top = PROFILE_FRACTION * canvas.height;
  context.drawImage(source, 0, top, canvas.width, canvas.height - top);
  const [bottomSnr, topSnr] = [-4, Math.max(...profile, 8)];
  profile.forEach((snr, column) => {
    const y = 2 + ((top - 4) * (topSnr - Math.max(snr, bottomSnr))) / (topSnr - bottomSnr);
    for (const edge of [column, column + 1]) context.lineTo((edge * canvas.width) / width, y);
  });
  context.stroke();
  return canvas;
}

const formatPeak = (binned) => Math.max(...binned.profile).toFixed(1);

function drawViewer() {
  const [own] = waterfalls;
  const dm = getElement("dm").valueAsNumber;
  if (!Number.isFinite(dm)) return; // still being typed
  const settings = [dm, getElement("time-factor").value * own.bin_ms, own.rowCount / getElement("row-factor").value];
  const binned = binWaterfall(own, ...settings);
  getElement("waterfall").replaceChildren(drawWaterfall(binned, 768));
  const setAxis = (id, ...texts) => getElement(id).replaceChildren(...texts.map((text) => createElement("span", {}, text)));
  setAxis("freq-axis", own.top_mhz.toFixed(0), "MHz", own.bottom_mhz.toFixed(0));
  setAxis("time-axis", +binned.startMs.toPrecision(3), "Time (ms)", +binned.stopMs.toPrecision(3));
  getElement("viewer-note").textContent = `Peak S/N in one bin: ${formatPeak(binned)}. Drawn from ${own.origin}.`;
  if (own.beam_name) {
    const figures = waterfalls.toSorted((a, b) => a.order - b.order).map((waterfall) => {
      const beam = binWaterfall(waterfall, ...settings);
      const text = `${waterfall.beam_name}, peak ${formatPeak(beam)}`;
      const caption = createElement("figcaption", { className: waterfall.is_own ? "own" : "" }, text);
      return createElement("figure", {}, drawWaterfall(beam, 256), caption);
    });
    getElement("beam-figures").replaceChildren(...figures);
  }
}

function fillFactors(id, count, defaultCount, formatFactor) {
  const factors = [1, 2, 4, 8, 16, 32].filter((factor) => factor === 1 || count / factor >= 4);
  const selected = factors.findLast((factor) => count / factor >= defaultCount) ?? 1;
  getElement(id).replaceChildren(...factors.map((factor) => new Option(formatFactor(factor), factor, false, factor === selected)));
}

function resetViewer() {
  const [own] = waterfalls;
  // The slider's range sweeps the burst over half of the window.
  const range = (own.binCount * own.bin_ms) / 2 / (own.delays_ms.at(-1) - own.delays_ms[0] || Infinity);
  Object.assign(getElement("dm-slider"), { min: own.dm - range, max: own.dm + range, value: own.dm });
  getElement("dm").value = own.dm.toFixed(2);
  const rowMhz = (own.top_mhz - own.bottom_mhz) / own.rowCount;
  fillFactors("time-factor", own.binCount, 2 * SHOWN_BIN_COUNT, (factor) => `${+(factor * own.bin_ms).toPrecision(3)} ms`);
  fillFactors("row-factor", own.rowCount, DEFAULT_ROW_COUNT, (factor) => `${+(factor * rowMhz).toPrecision(3)} MHz`);
  drawViewer();
}

// With `keepsDm`, finer data replaces the cut-out of the same event.
function showWaterfalls(encoded, keepsDm = false) {
  const dm = keepsDm && waterfalls.length && getElement("dm").value;
  waterfalls = encoded.map(decodeWaterfall);
  getElement("viewer").hidden = !waterfalls.length;
  if (waterfalls.length) resetViewer();
  if (dm && dm !== getElement("dm").value) setDm(dm);
}

function setDm(dm) {
  getElement("dm").value = getElement("dm-slider").value = dm;
  drawViewer();
}

getElement("reset").addEventListener("click", resetViewer);
getElement("dm-slider").addEventListener("input", (event) => setDm(event.target.valueAsNumber.toFixed(2)));
getElement("dm").addEventListener("input", (event) => {
  getElement("dm-slider").value = event.target.value;
  drawViewer();
});
for (const id of ["time-factor", "row-factor"]) getElement(id).addEventListener("input", drawViewer);
