// Drives the server with E2B's JavaScript SDKs, which take its address from the environment.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(process.argv[2] + "/");
const { CommandExitError, FileNotFoundError, Template } = require("e2b");
const { Sandbox } = require("@e2b/code-interpreter");

const until = async (condition) => {
  while (!condition()) await new Promise((wake) => setTimeout(wake, 5));
};

const metadata = { "a key": "1+1 & é" };
const box = await Sandbox.create({ metadata, envs: { WHO: "Ada" } });
assert.deepEqual((await Sandbox.list({ query: { metadata } }).nextItems()).map((info) => info.sandboxId), [box.sandboxId]);

assert.equal((await box.commands.run("echo $WHO")).stdout, "Ada\n");
await assert.rejects(box.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);

const seen = [];
const watch = await box.files.watchDir(".", (event) => void seen.push(event.name));
await box.files.write("bytes", new Uint8Array([0, 255]).buffer);
assert.deepEqual([...(await box.files.read("bytes", { format: "bytes" }))], [0, 255]);
await assert.rejects(box.files.read("missing"), FileNotFoundError);
await until(() => seen.includes("bytes"));
await watch.stop();

let shown = "";
const terminal = await box.pty.create({ cols: 77, rows: 11, onData: (data) => void (shown += Buffer.from(data)) });
await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /11 77/);

const page = await box.runCode("x = 1\nclass Page:\n  def _repr_html_(self): return '<p>'\nPage()");
assert.equal(page.results[0].html, "<p>");
assert.equal((await box.runCode("[1, 2].length", { language: "js" })).text, "2");

const { snapshotId } = await box.createSnapshot();
const [fork] = await box.fork();
await box.runCode("x = 2");
await box.pause();
const copies = [fork, await Sandbox.create(snapshotId), await box.connect()];
assert.deepEqual(await Promise.all(copies.map(async (copy) => (await copy.runCode("x")).text)), ["1", "1", "2"]);

await Template.build(Template().fromTemplate("base").runCmd("echo built > made"), "from-node");
copies.push(await Sandbox.create("from-node"));
assert.equal(await copies.at(-1).files.read("made"), "built\n");

await Promise.all(copies.map((copy) => copy.kill()));
assert.equal(await box.isRunning(), false);
console.log("done");
