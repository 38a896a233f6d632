/** The reverse of `packing.py`. */

const TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  float64: Float64Array,
};

/** A copy of some JSON in which every packed array has become a typed array. */
export async function unpacked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return Promise.all(value.map(unpacked));
  if ("deflated" in value) return typedArray(value);
  const fields = await Promise.all(Object.values(value).map(unpacked));
  return Object.fromEntries(Object.keys(value).map((name, k) => [name, fields[k]]));
}

async function typedArray({ dtype, deflated }) {
  const planes = await inflated(fromBase64(deflated));
  const width = TYPES[dtype].BYTES_PER_ELEMENT;
  const count = planes.length / width;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < width; plane++) {
    for (let k = 0; k < count; k++) bytes[k * width + plane] = planes[plane * count + k];
  }
  return new TYPES[dtype](bytes.buffer);
}

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let k = 0; k < bytes.length; k++) bytes[k] = letters.charCodeAt(k);
  return bytes;
}

async function inflated(bytes) {
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}
