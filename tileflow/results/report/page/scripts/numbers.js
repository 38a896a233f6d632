/** Reductions over lists and typed arrays. NaN means unknown, and spreads through sums and peaks. */

export const range = (count) => Array.from({ length: count }, (_, k) => k);

const itself = (value) => value;

export const sum = (items, value = itself) => items.reduce((total, x) => total + value(x), 0);

/** The largest value, or zero if there is none. */
export const peak = (items, value = itself) =>
  items.reduce((most, x) => Math.max(most, value(x)), 0);

/** The first item that has the largest value. An unknown value counts as the largest. */
export function largest(items, value) {
  let [best, most] = [items[0], -Infinity];
  for (const item of items) {
    const rank = rankOf(value(item));
    if (rank > most) [best, most] = [item, rank];
  }
  return best;
}

/** A sorted copy, with unknown values first. */
export const descending = (items, value) =>
  items.toSorted((a, b) => rankOf(value(b)) - rankOf(value(a)));

const rankOf = (value) => (Number.isNaN(value) ? Infinity : value);

/** A ratio in which nothing out of nothing is zero. */
export const share = (part, whole) => (whole === 0 ? 0 : part / whole);
