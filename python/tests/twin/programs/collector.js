// For each line of input, replaces a part of its objects and buffers, with a full collection in between. V8 unmaps,
// protects and discards the pages that fall empty. It answers with a checksum of all that it holds.
const { createHash } = require("crypto");
const readline = require("readline");

const part = (n) => ({
  objects: Array.from({ length: 4000 }, (_, index) => ({ value: n * index })),
  buffer: Buffer.alloc(400_000).fill(`${n}`, 0, 300_000),
});

async function main() {
  const held = Array.from({ length: 12 }, (_, n) => part(n));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    held.splice(line % 9, 3);
    gc();
    await new Promise((resolve) => setTimeout(resolve, 20));
    while (held.length < 12) held.push(part(line * 12 + held.length));
    const hash = createHash("md5");
    for (const { objects, buffer } of held) {
      hash.update(buffer).update(`${objects.reduce((sum, { value }) => sum + value, 0)}`);
    }
    console.log(`${hash.digest().readUInt32LE()}`);
  }
}

main();
