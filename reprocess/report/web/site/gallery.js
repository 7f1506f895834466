// Only one page of the gallery is in the document at a time. The query string holds the state.
const PAGE_SIZE = 48;
const SHOW = {
  all: () => true,
  selected: (entry) => entry.selected,
  unknown: (entry) => entry.selected && !entry.known_source,
  repeats: (entry) => entry.is_repeat,
  rejected: (entry) => !entry.selected,
};
const SEARCHED = ["candidate_id", "collection", "file", "known_source", "reject_reason", "label"];
const RANGES = ["min-dm", "max-dm", "min-snr", "max-snr"]; // named as the options of `query`
const RADIANS_PER_DEGREE = Math.PI / 180;
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)$/;
const SEXAGESIMAL = /^([+-]?)(\d+)[: hd°]+([0-5]?\d(?:\.\d*)?)(?:[: m'′]+([0-5]?\d(?:\.\d*)?))?[m'′s"″]?$/;

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const entries = JSON.parse(getElement("entries").textContent).map((entry, rank) => ({ ...entry, rank }));
const form = document.querySelector("form");
const readForm = () => Object.fromEntries(new FormData(form));
const defaults = readForm();
const queryCommand = getElement("query").querySelector("code");
const baseCommand = queryCommand.textContent;
let page = 1;

// A decimal number or, with `degreesPerUnit`, also a sexagesimal angle. NaN for any other text.
function parseValue(text, degreesPerUnit) {
  if (DECIMAL.test(text)) return Number(text);
  const [, sign, whole, minutes, seconds = 0] = SEXAGESIMAL.exec(text) ?? [];
  const scale = /[d°]/.test(text) ? Math.sign(degreesPerUnit) : degreesPerUnit;
  return (sign === "-" ? -1 : 1) * (Number(whole) + minutes / 60 + seconds / 3600) * scale;
}

// The value of a numeric field, or undefined if it is empty. Throws RangeError if it is invalid.
function readNumber(name, expected, { min = -Infinity, max = Infinity, degreesPerUnit } = {}) {
  const field = form.elements[name];
  const text = field.value.trim().replace("−", "-");
  if (!text) return undefined;
  const value = parseValue(text, degreesPerUnit);
  if (value >= min && value <= max) return value;
  throw new RangeError(`${field.ariaLabel} must be ${expected}, got “${text}”.`);
}

function readCone() {
  const cone = [
    readNumber("ra", "0 to 360 degrees, or hh:mm:ss", { min: 0, max: 360, degreesPerUnit: 15 }),
    readNumber("dec", "−90 to 90 degrees, or dd:mm:ss", { min: -90, max: 90, degreesPerUnit: 1 }),
    readNumber("radius", "above 0 and at most 180 degrees", { min: 1e-6, max: 180 }),
  ];
  if (cone[0] === undefined && cone[1] === undefined) return undefined;
  if (cone.includes(undefined)) throw new RangeError("A position needs an RA, a Dec and a radius.");
  return cone;
}

function isInCone(entry, cone) {
  if (entry.ra_deg === null || entry.dec_deg === null) return false;
  const angles = [entry.ra_deg, entry.dec_deg, ...cone];
  const [ra, dec, coneRa, coneDec, radius] = angles.map((degrees) => degrees * RADIANS_PER_DEGREE);
  const cosine = Math.sin(dec) * Math.sin(coneDec) + Math.cos(dec) * Math.cos(coneDec) * Math.cos(ra - coneRa);
  return cosine >= Math.cos(radius);
}

// Each range that is set, as a `test` of an entry and as the `option` of `reprocess query`.
function readRanges() {
  const ranges = RANGES.flatMap((name) => {
    const [bound, [side, column]] = [readNumber(name, "a number"), name.split("-")];
    const test = (entry) => (side === "min" ? entry[column] >= bound : entry[column] <= bound);
    return bound === undefined ? [] : [{ test, option: `--${name} ${bound}` }];
  });
  const cone = readCone();
  if (!cone) return ranges;
  const option = `--cone ${cone.map((degrees) => Number(degrees.toFixed(6))).join(" ")}`;
  return [...ranges, { test: (entry) => isInCone(entry, cone), option }];
}

function selectEntries(ranges) {
  const { sort, reverse, show, find } = readForm();
  const text = find.trim().toLowerCase();
  const sign = (sort === "rank" ? 1 : -1) * (reverse ? -1 : 1);
  return entries
    .filter((entry) => SHOW[show](entry) && ranges.every(({ test }) => test(entry)))
    .filter((entry) => SEARCHED.some((name) => entry[name]?.toLowerCase().includes(text)))
    .sort((a, b) => (a[sort] === null) - (b[sort] === null) || sign * (a[sort] - b[sort]));
}

function formatVerdict(entry) {
  const parts = [
    entry.known_source,
    entry.flag_reason ? "flagged" : entry.selected ? "selected" : "not selected",
    entry.label ? `labelled ${entry.label}` : entry.reject_reason,
    entry.is_repeat && "repeats",
  ];
  return parts.filter(Boolean).join(", ");
}

function buildTile(entry) {
  const stem = `${getElement("cards").dataset.directory}/${entry.page}`;
  const formatValue = (name, decimals) => entry[name]?.toFixed(decimals) ?? "?";
  const bound = entry.false_alarms_is_upper_limit ? "< " : "";
  const significance = entry.expected_false_alarms === null
    ? `probability ${formatValue("probability", 2)}`
    : `false alarms ${bound}${Number(entry.expected_false_alarms.toPrecision(2))}`;
  const lines = [
    ["measures", `S/N ${formatValue("snr", 1)}, DM ${formatValue("dm", 1)}`],
    ["quiet", `${formatValue("width_ms", 1)} ms, ${significance}`],
    [entry.selected ? "good" : "bad", formatVerdict(entry)],
    ["quiet", entry.file],
  ];
  const link = createElement("a", { href: `${stem}.html`, title: entry.candidate_id });
  link.append(
    entry.thumbnail
      ? createElement("img", { src: `${stem}.png`, alt: "" })
      : createElement("span", { textContent: "No picture is stored" }),
    ...lines.map(([className, textContent]) => createElement("p", { className, textContent })),
  );
  return link;
}

function drawPage(requestedPage) {
  let [ranges, matches, message] = [[], [], ""];
  try {
    ranges = readRanges();
    matches = selectEntries(ranges);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    message = error.message;
  }
  const lastPage = Math.max(Math.ceil(matches.length / PAGE_SIZE), 1);
  page = Math.min(Math.max(requestedPage, 1), lastPage);
  const first = (page - 1) * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  getElement("cards").replaceChildren(...shown.map(buildTile));
  getElement("input-error").textContent = message;
  getElement("range").textContent = shown.length
    ? `${first + 1} to ${first + shown.length} of ${matches.length} ${matches.length === 1 ? "event" : "events"}`
    : "No event in the gallery matches";
  getElement("previous").disabled = page === 1;
  getElement("next").disabled = page === lastPage;
  queryCommand.textContent = [baseCommand, ...ranges.map(({ option }) => option)].join(" ");
  saveState();
}

function saveState() {
  const changed = Object.entries(readForm()).filter(([name, value]) => value !== defaults[name]);
  const url = new URL(location);
  url.search = new URLSearchParams(page > 1 ? [...changed, ["page", page]] : changed);
  history.replaceState(null, "", url);
  propagateQuery();
}

function restoreState() {
  const state = new URLSearchParams(location.search);
  for (const field of form.elements) {
    if (field.type === "checkbox") field.checked = state.has(field.name);
    else field.value = state.get(field.name) ?? defaults[field.name];
    if (field.selectedIndex < 0) field.value = defaults[field.name]; // not one of the options
  }
  drawPage(Number.parseInt(state.get("page")) || 1);
}

function turnPage(step) {
  drawPage(page + step);
  getElement("gallery").scrollIntoView();
}

form.addEventListener("input", () => drawPage(1));
form.addEventListener("submit", (event) => event.preventDefault());
getElement("previous").addEventListener("click", () => turnPage(-1));
getElement("next").addEventListener("click", () => turnPage(1));
addEventListener("popstate", restoreState);
restoreState();
