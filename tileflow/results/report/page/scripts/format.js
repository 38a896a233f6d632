/** Numbers as words, in the units of tileflow's summaries. */

const orUnknown = (inWords) => (value) => (Number.isNaN(value) ? "unknown" : inWords(value));

const [WHOLE, TENTHS, HUNDREDTHS] = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
    }),
);

export const count = orUnknown(WHOLE.format);
export const decimal = orUnknown(HUNDREDTHS.format);
export const percent = orUnknown((share) => `${TENTHS.format(100 * share)}%`);
export const scientific = orUnknown((value) => (value === 0 ? "0" : value.toExponential(2)));

/** The unit that suits a time, and how many of it make a second. */
export function timeUnit(seconds) {
  if (seconds >= 1) return { name: "s", perSecond: 1 };
  return seconds >= 1e-3 ? { name: "ms", perSecond: 1e3 } : { name: "µs", perSecond: 1e6 };
}

export const duration = orUnknown((seconds) => {
  const unit = timeUnit(Math.abs(seconds));
  return `${decimal(seconds * unit.perSecond)} ${unit.name}`;
});

export const kibibytes = (nbytes) => `${TENTHS.format(nbytes / 1024)} KiB`;

export function size(nbytes) {
  if (nbytes < 1024) return `${count(nbytes)} B`;
  const power = Math.min(4, Math.floor(Math.log2(nbytes) / 10));
  return `${TENTHS.format(nbytes / 1024 ** power)} ${"KMGT"[power - 1]}iB`;
}

/** A name of at most so many letters. Its end stays, since that is where names tend to differ. */
export function shortened(name, most = 28) {
  const letters = [...name];
  if (letters.length <= most) return name;
  return [...letters.slice(0, most - 9), "…", ...letters.slice(-8)].join("");
}
