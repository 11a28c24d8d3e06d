// The request loop of an interpreter of JavaScript or TypeScript. interpreter.go describes the frames.
// Cells go through V8's inspector, as in a browser's console: they may await, and declare a name again.
(typed, REQUESTS, REPLIES, MAX_REPLY) => {
  const [fs, inspector, modules, net, path, util, v8, vm] =
    ["fs", "inspector", "module", "net", "path", "util", "v8", "vm"].map(require);
  const [internal, load] = [require, modules.createRequire(path.join(process.cwd(), "cell"))];
  const session = new inspector.Session();
  session.connect();
  process.execArgv = []; // or a forked child would run this program
  process.argv.length = 1;
  for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true); // output comes before its reply

  const define = (name, value) => Object.defineProperty(globalThis, name, { value });
  const failure = (name, message) => Object.assign(new Error(message), { name, stack: `${name}: ${message}` });
  const interruption = () => failure("Interrupted", "the code was interrupted");
  const asError = (thrown) =>
    util.types.isNativeError(thrown) || thrown instanceof Error ? thrown : failure("Error", util.format(thrown));
  const traceOf = (error) => `${error.stack}`.replace(/\n +at Session\.post [^]*|$/, "\n");
  let count = 0;
  let interrupt = () => {};
  process.on("SIGINT", () => interrupt());
  // A callback's failure must not cost the variables.
  process.on("uncaughtException", (error) => process.stderr.write(`Uncaught ${traceOf(asError(error))}`));

  function frame(kind, ...pieces) {
    const payload = Buffer.concat(pieces.map((piece) => (Buffer.isBuffer(piece) ? piece : Buffer.from(piece))));
    const header = Buffer.alloc(5, kind);
    header.writeUInt32LE(payload.length, 1);
    return Buffer.concat([header, payload]);
  }

  function send(data) {
    for (let sent = 0; sent < data.length; ) sent += fs.writeSync(REPLIES, data, sent);
  }

  function compilerOfTypes() {
    const tsc = (process.env.PATH || "").split(":").map((each) => path.join(each, "tsc")).find(fs.existsSync);
    let compiler;
    for (const name of ["typescript", ...(tsc ? [path.join(fs.realpathSync(tsc), "../..")] : [])]) {
      try {
        compiler ??= load(name);
      } catch {} // it is not there
    }
    if (compiler?.transpileModule) {
      // An import that this cell does not use is for the next.
      const keep = parseInt(compiler.version) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
      const compilerOptions = { target: "es2022", module: "esnext", [keep]: true };
      return (source) => {
        const { outputText, diagnostics } = compiler.transpileModule(source, { compilerOptions, reportDiagnostics: true });
        const fault = diagnostics.find((each) => each.file);
        if (!fault) return outputText;
        const line = fault.file.getLineAndCharacterOfPosition(fault.start).line + 1;
        throw failure("SyntaxError", `${compiler.flattenDiagnosticMessageText(fault.messageText, "\n")} (line ${line})`);
      };
    } else if (modules.stripTypeScriptTypes) {
      return (source) => {
        const { emitWarning } = process;
        process.emitWarning = () => {}; // that this is experimental
        try {
          return modules.stripTypeScriptTypes(source, { mode: "transform" });
        } finally {
          process.emitWarning = emitWarning;
        }
      };
    }
    const needs = `typescript needs Node 22.13 or the package typescript, and this is Node ${process.versions.node}`;
    throw failure("MissingRuntime", `${needs}: run \`npm install typescript@5\``);
  }
  let compileTypes;

  // A type can be imported, and is no export once it has been compiled.
  define("__import", async (names, specifier, options) => {
    const module = await import(specifier, options);
    const missing = names.find((name) => !typed && !(name in module));
    if (missing) throw failure("SyntaxError", `the module '${specifier}' has no export named '${missing}'`);
    return module;
  });

  function importAsStatement({ specifiers, source, attributes = [] }) {
    const nameOf = (node) => node.name ?? node.value;
    const whole = specifiers.find((each) => each.type === "ImportNamespaceSpecifier")?.local.name;
    const named = specifiers.filter((each) => each.local.name !== whole);
    const names = named.map((each) => (each.imported ? nameOf(each.imported) : "default"));
    const pattern = named.map((each, index) => `${JSON.stringify(names[index])}: ${each.local.name}`);
    const options = { with: Object.fromEntries(attributes.map((each) => [nameOf(each.key), each.value.value])) };
    const module = `await __import(${JSON.stringify(names)}, ${source.raw}, ${JSON.stringify(options)})`;
    return whole ? `const ${whole} = ${module}, {${pattern}} = ${whole};` : `const {${pattern}} = ${module};`;
  }

  // The inspector takes scripts, which can neither import nor export. Each line stays where it was.
  function asScript(source) {
    if (!/\b(import|export)\b/.test(source)) return source;
    const { parse } = internal("internal/deps/acorn/acorn/dist/acorn");
    const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
    const edits = [];
    const visit = (node) => {
      if (node.type === "ImportDeclaration") edits.push([node.start, node.end, importAsStatement(node)]);
      else if (node.type === "ImportExpression") edits.push([node.start, node.start + 6, "__import.bind(0, [])"]);
      else if (/^Export(Named|Default)/.test(node.type) && !node.source) {
        const rest = node.declaration && source.slice(node.start, node.declaration.start).match(/\([\s(]*$/);
        edits.push([node.start, node.declaration ? node.declaration.start - (rest?.[0].length ?? 0) : node.end, ";"]);
      }
      for (const child of Object.values(node).flat()) if (child?.type) visit(child);
    };
    try {
      visit(parse(source, options));
    } catch (error) {
      throw failure(error.name, error.message);
    }
    let script = "";
    let done = 0;
    for (const [start, end, text] of edits.sort((a, b) => a[0] - b[0])) {
      script += source.slice(done, start) + text + source.slice(start, end).replace(/[^\n]/g, "");
      done = end;
    }
    return script + source.slice(done);
  }

  // The inspector gives descriptions of values. This finds the value itself.
  let fetched;
  define("__fetch", (value) => void (fetched = value));
  function fetch({ objectId, value, unserializableValue }) {
    session.post("Runtime.evaluate", { expression: "__fetch", objectGroup: "cell" }, (_, { result }) => {
      const call = { objectId: result.objectId, functionDeclaration: "function (value) { this(value) }" };
      session.post("Runtime.callFunctionOn", { ...call, arguments: [{ objectId, value, unserializableValue }] });
    });
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    return fetched;
  }

  // The result is the cell's value, or what that resolves to.
  const evaluate = (source) =>
    new Promise((resolve, reject) => {
      interrupt = () => reject(interruption());
      if (typed) source = (compileTypes ??= compilerOfTypes())(source);
      const expression = `${asScript(source)}\n//# sourceURL=cell-${++count}`;
      const request = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
      const start = () => {
        send(frame("S"));
        // The first promise is the cell's own. Node crashes if that is collected, as when it can never settle.
        let own;
        const unwatch = v8.promiseHooks.onInit((promise) => {
          unsettled.add((own = promise));
          unwatch();
        });
        session.post("Runtime.evaluate", request, (error, answer) => {
          unwatch();
          unsettled.delete(own);
          if (error) reject(/terminated/.test(error.message) ? interruption() : error);
          else if (answer.exceptionDetails) reject(fetch(answer.exceptionDetails.exception));
          else Promise.resolve(fetch(answer.result)).then(resolve, reject);
        });
      };
      // Only this can stop a loop that never yields.
      vm.runInContext("start()", Object.assign(outside, { start }), { breakOnSigint: true });
    });
  const outside = vm.createContext();
  const unsettled = new Set();

  function describe(value) {
    if (value === undefined) return [];
    const text = typeof value === "string" ? `'${value}'` : util.inspect(value, { maxArrayLength: null, maxStringLength: null });
    return [frame("o", "value"), frame("m", "text/plain"), frame("d", text)];
  }

  const describeFailure = (error) => [frame("n", `${error.name}`), frame("v", `${error.message}`), frame("b", traceOf(error))];

  const hidden = new Map(); // what the next cell's own variables have taken the place of
  async function run(source) {
    let fields = [];
    await new Promise(setImmediate); // an interrupt that came too late for the last cell is not for this one
    try {
      if (source.trim()) fields = describe(await evaluate(source));
    } catch (error) {
      fields = describeFailure(asError(error));
    }
    interrupt = () => {};
    fetched = undefined;
    await new Promise(setImmediate); // what its promises print at once, and their failures, are this cell's
    for (const [name, old] of hidden) old === undefined ? delete process.env[name] : (process.env[name] = old);
    hidden.clear();
    if (fields.reduce((size, field) => size + field.length, 0) > MAX_REPLY) {
      fields = describeFailure(failure("TooLarge", `the code has run, but its value takes more than ${MAX_REPLY >> 20} MiB`));
    }
    send(frame("D", ...fields));
  }

  function take(kind, text) {
    if (kind === "K") return void run(text);
    if (kind === "R") return;
    const name = text.slice(0, text.indexOf("="));
    if (kind === "E" && !hidden.has(name)) hidden.set(name, Object.hasOwn(process.env, name) ? process.env[name] : undefined);
    process.env[name] = text.slice(name.length + 1);
  }

  const requests = new net.Socket({ fd: REQUESTS, readable: true, writable: false });
  let header;
  requests.on("end", process.exit).on("readable", () => {
    while ((header ??= requests.read(5))) {
      const [kind, size] = [String.fromCharCode(header[0]), header.readUInt32LE(1)];
      const payload = size ? requests.read(size) : "";
      if (payload === null) return;
      header = undefined;
      take(kind, payload.toString());
    }
  });
  globalThis.require = load;
};
