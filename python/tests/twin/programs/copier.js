// Copies, removes and watches files. libuv makes the statx call itself, without libc's wrapper.
const assert = require("assert");
const fs = require("fs");

const identity = (status) => `${status.dev}:${status.ino}`;
const named = (path) => identity(fs.lstatSync(path, { bigint: true }));
const walk = (path) =>
  fs.lstatSync(path).isDirectory() ? [path, ...fs.readdirSync(path).flatMap((name) => walk(`${path}/${name}`))] : [path];

async function main() {
  const known = new Map(walk("tree").map((path) => [path, named(path)]));
  const held = await fs.promises.open("tree/0/a/file");
  fs.mkdirSync("watched");
  const seen = new Set();
  let onEvent = () => {};
  const watcher = fs.watch("watched", (_, name) => {
    seen.add(name);
    onEvent(name);
  });

  for (let round = 1; ; round++) {
    await fs.promises.cp("tree", "copy", { recursive: true, verbatimSymlinks: true });
    const both = [...known.keys(), ...walk("copy")];
    console.log("names", both.length, "files", new Set(both.map(named)).size);
    await fs.promises.rm("copy", { recursive: true });

    console.log("changed", [...known].filter(([path, was]) => named(path) !== was).length);
    console.log("held", identity(await held.stat({ bigint: true })) === known.get("tree/0/a/file"));
    fs.linkSync("tree/1/a/b/file", "second-name");
    await assert.rejects(fs.promises.cp("tree/1/a/b/file", "second-name"), { code: "ERR_FS_CP_EINVAL" });
    fs.unlinkSync("second-name");

    await new Promise((resolve) => {
      onEvent = (name) => name === `${round}` && resolve();
      fs.writeFileSync(`watched/${round}`, "news");
    });
    console.log("watched", seen.size);

    console.log("round", `${round}`);
    if (`${round}` === process.env.ROUNDS || fs.existsSync("/tmp/twin/stop")) break;
  }
  watcher.close();
  await held.close();
}

main();
