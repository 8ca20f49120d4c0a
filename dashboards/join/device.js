// Which of the agent's three builds this browser gets, and how much of the device it may use.

/** A function of a and c, which applies these instructions to vectors of a, a and c. Null if the browser lacks them. */
function trial(instructions) {
  const splat = (argument) => [0x20, argument, 0xfd, 0x13];
  const body = [0, ...splat(0), ...splat(0), ...splat(1), ...instructions, 0xfd, 0x1f, 0, 0x0b];
  const sections = {
    1: [1, 0x60, 2, 0x7d, 0x7d, 1, 0x7d],
    3: [1, 0],
    7: [1, 1, 0x66, 0, 0],
    10: [1, body.length, ...body],
  };
  const encoded = Object.entries(sections).flatMap(([id, content]) => [Number(id), content.length, ...content]);
  const bytes = new Uint8Array([0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, ...encoded]);
  return WebAssembly.validate(bytes) ? new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f : null;
}

const TWO_ADDITIONS = [0xfd, 0xe4, 0x01, 0xfd, 0xe4, 0x01];
const RELAXED_MULTIPLY_ADD = [0xfd, 0x85, 0x02];

/** The standard lets it round twice. Then the last bit of this product is lost. */
const hasFusedMultiplyAdd = () => trial(RELAXED_MULTIPLY_ADD)?.(1 + 2 ** -12, -1 - 2 ** -11) === 2 ** -24;

/** Null if it can run none. */
export function chooseBuild() {
  if (!globalThis.WebAssembly || !trial(TWO_ADDITIONS)) return null;
  // A phone's further cores are slow ones, which would hold the others up.
  const MOST_THREADS = 4;
  const isFused = hasFusedMultiplyAdd();
  const threads = isFused && globalThis.crossOriginIsolated ? Math.min(navigator.hardwareConcurrency, MOST_THREADS) : 1;
  const isPhone = matchMedia('(pointer: coarse)').matches;
  return {
    module: threads > 1 ? 'threads' : isFused ? 'fused' : 'plain',
    threads,
    memoryBytes: (isPhone ? 1 : 1.5) * 2 ** 30,
    browser: navigator.userAgent.match(/(Firefox|Chrome|Safari)\/\d+/)?.[0] ?? 'a browser',
  };
}
