/** What the map of tiles can show. `onChip(run, steps, chip)` gives a value for each of its tiles. */

import * as format from "format.js";

const inCycles = { unit: "cycles", format: (cycles) => `${format.count(cycles)} cycles` };
const inBytes = { unit: "bytes", format: (nbytes) => `${format.count(nbytes)} bytes` };
const inWorkers = { unit: "workers", format: (workers) => `${workers} workers` };

const summed = (name) => (run, steps, chip) => run.byTile[name].sumOver(steps, chip);
const atPeak = (name) => (run, steps, chip) => run.byTile[name].peakOver(steps, chip);

function busy(run, steps, chip) {
  const compute = run.byTile.compute.sumOver(steps, chip);
  return run.byTile.exchange.sumOver(steps, chip).map((cycles, tile) => cycles + compute[tile]);
}

/** The wait for slower tiles of the same chip, which is the rest of the chip's own work. */
function wait(run, steps, chip) {
  const length = run.sumOnChip("length", steps, chip);
  const sync = run.byTile.sync.sumOver(steps, chip);
  return busy(run, steps, chip).map((cycles, tile) => Math.max(length - sync[tile] - cycles, 0));
}

export const MEASURES = {
  busy: { title: "exchange and compute", onChip: busy, ...inCycles },
  compute: { title: "compute", onChip: summed("compute"), ...inCycles },
  exchange: { title: "exchange", onChip: summed("exchange"), ...inCycles },
  sync: { title: "sync", onChip: summed("sync"), ...inCycles },
  wait: { title: "wait", onChip: wait, ...inCycles },
  memory: { title: "peak memory", onChip: atPeak("liveBytes"), ...inBytes },
  sent: { title: "sent", onChip: summed("bytesSent"), ...inBytes },
  received: { title: "received", onChip: summed("bytesReceived"), ...inBytes },
  workers: { title: "most busy workers", onChip: atPeak("busyWorkers"), ...inWorkers },
};
