// Answers each line with the microseconds that a stat of its argument takes.
const fs = require("fs");

const CALLS = 5000;

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", () => {
    const start = performance.now();
    for (let call = 0; call < CALLS; call++) fs.statSync(process.argv[2]);
    console.log(`${((performance.now() - start) * 1000) / CALLS}`);
  });
