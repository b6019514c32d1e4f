// Returns the archive's bytes, and its files by path. The offsets are those of a ustar header's prefix, name and size.
async function unpackArchive(base64Text) {
  const TAR_BLOCK_BYTES = 512;
  const compressed = Uint8Array.fromBase64(base64Text);
  const bytes = await new Response(new Response(compressed).body.pipeThrough(new DecompressionStream("gzip"))).bytes();
  const decoder = new TextDecoder();
  const files = new Map();
  for (let offset = 0; bytes[offset]; ) {
    const readField = (start, end) => decoder.decode(bytes.subarray(offset + start, offset + end)).split("\0")[0];
    const path = [readField(345, 500), readField(0, 100)].filter(Boolean).join("/");
    const size = parseInt(readField(124, 136), 8);
    offset += TAR_BLOCK_BYTES;
    files.set(path, bytes.subarray(offset, offset + size));
    offset += Math.ceil(size / TAR_BLOCK_BYTES) * TAR_BLOCK_BYTES;
  }
  return { compressed, files, buffers: [compressed.buffer, bytes.buffer] };
}

// The worker's source is this function and unpackArchive. Its first message has Pyodide's archive in base64, the second
// has the other archives unpacked, and each later one is a request. It answers in order, with `failure` if it cannot.
function runWorker() {
  let pyodide, pyodideArchive;
  let worker; // The Worker of worker.py.

  function writeFiles(fileSystem, files) {
    const directories = new Set(files.keys().map((path) => path.replace(/[^/]*$/, "")));
    for (const directory of directories) fileSystem.mkdirTree(`/${directory}`);
    for (const [path, content] of files) fileSystem.writeFile(`/${path}`, content, { canOwn: true });
  }

  async function startPyodide(base64Text) {
    pyodideArchive = await unpackArchive(base64Text);
    const { files } = pyodideArchive;
    // Chromium starts no module worker from a file on disk, and Pyodide rejects a worker that has importScripts.
    self.importScripts = undefined;
    const importModule = (path) => import(URL.createObjectURL(new Blob([files.get(path)], { type: "text/javascript" })));
    const [{ loadPyodide }, emscripten] = await Promise.all(["pyodide.mjs", "pyodide.asm.mjs"].map(importModule));
    // Pyodide fetches its binary, which is in memory, and a zip of the standard library, which is already unpacked.
    self.fetch = async (url) => new Response(files.get(url.pathname.slice(1)), { headers: { "Content-Type": "application/wasm" } });
    // Pyodide would only log a failure to instantiate it, and never resolve.
    const { promise: instantiationFailure, reject } = Promise.withResolvers();
    const { instantiateStreaming } = WebAssembly;
    WebAssembly.instantiateStreaming = (...parameters) => instantiateStreaming(...parameters).catch(reject);
    const loading = loadPyodide({
      indexURL: "memory:/",
      env: { PYTHONPATH: "/lib/python3.14" },
      createPyodideModule: emscripten.default,
      lockFileContents: new TextDecoder().decode(files.get("pyodide-lock.json")),
      fsInit: (fileSystem) => writeFiles(fileSystem, files),
    });
    pyodide = await Promise.race([loading, instantiationFailure]);
    return {};
  }

  function startApplication(archives) {
    for (const { files } of archives) writeFiles(pyodide.FS, files);
    const readRuntimeArchives = () => [pyodideArchive, ...archives.slice(0, -1)].map(({ compressed }) => compressed);
    const postProgress = (...progress) => postMessage({ progress });
    // The imports create many objects and no garbage. Python cached its directory listings before the packages existed.
    pyodide.runPython("import gc, importlib; gc.disable(); importlib.invalidate_caches()");
    worker = pyodide.pyimport("samescale.browser.worker").Worker(readRuntimeArchives, postProgress);
    pyodide.runPython("gc.freeze(); gc.enable()");
    const selfTestMismatches = worker.run_self_test();
    setTimeout(compileTemplates);
    return { selfTestMismatches };
  }

  // While the user chooses files. A request waits for one template at most.
  async function compileTemplates() {
    for (const _ of worker.compile_templates()) await new Promise((resolve) => setTimeout(resolve));
  }

  function readFile(file) {
    try {
      return new FileReaderSync().readAsArrayBuffer(file);
    } catch {
      return undefined;
    }
  }

  function handleRequest({ url, formEntries }) {
    const entries = formEntries?.map(([field, value]) => {
      const text = typeof value === "string" ? value : undefined;
      return { field, text, fileName: value.name, read: () => readFile(value) };
    });
    const proxy = worker.handle_request(url, entries);
    const response = proxy.toJs({ dict_converter: Object.fromEntries });
    proxy.destroy();
    return response;
  }

  onmessage = async ({ data }) => {
    try {
      if (data.pyodideArchive) postMessage(await startPyodide(data.pyodideArchive));
      else postMessage(data.archives ? startApplication(data.archives) : handleRequest(data));
    } catch (error) {
      postMessage({ failure: error.message ?? String(error) });
    }
  };
}
