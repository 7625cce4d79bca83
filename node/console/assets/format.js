// Numbers, sizes and times as people read them, and durations as the command line spells them.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 });

export function count(number) {
  return WHOLE.format(number);
}

export function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

export function rate(perSecond) {
  return perSecond > 0 && perSecond < 9.95 ? perSecond.toFixed(1) : count(perSecond);
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  const scaled = size / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function inUnits(ms) {
  return UNITS.map(([unit, size], place) => [Math.floor((place ? ms % UNITS[place - 1][1] : ms) / size), unit]);
}

function spell(amounts) {
  const words = amounts.filter(([amount]) => amount > 0).map((pair) => pair.join(""));
  return words.join(" ") || "0s";
}

/** Exactly, so that `parseDuration` gives it back. */
export function duration(ms) {
  return spell(inUnits(ms));
}

/** To its two largest units, and no finer than seconds. */
export function age(ms) {
  const amounts = inUnits(Math.max(ms, 0)).slice(0, -1);
  const first = amounts.findIndex(([amount]) => amount > 0);
  return spell(amounts.slice(first, first + 2));
}

export function mean(totalMicroseconds, times) {
  const ms = totalMicroseconds / times / 1000;
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)}ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)}s` : age(ms);
}

/** In the browser's time zone. */
export function moment(unixMs) {
  const shifted = new Date(unixMs - new Date(unixMs).getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 19).replace("T", " ");
}

export function rateLimit({ count: most, per_ms }) {
  return `${count(most)}/${duration(per_ms).replace(/^1(?=[a-z]+$)/, "")}`;
}

/** Reads "90s" or "1h 30m" as milliseconds, and anything else as null. */
export function parseDuration(text) {
  if (!/^\s*(\d+\s*(ms|[dhms])\s*)+$/.test(text)) return null;
  const sizes = Object.fromEntries(UNITS);
  return [...text.matchAll(/(\d+)\s*(ms|[dhms])/g)].reduce((sum, [, amount, unit]) => sum + amount * sizes[unit], 0);
}

export function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
}
