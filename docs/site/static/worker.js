// Python runs here, away from the page, which can then stop an endless loop by ending this worker.

async function start() {
  const packages = fetch("packages.zip").then((response) => {
    if (!response.ok) throw new Error(`packages.zip: the server answered ${response.status}`);
    return response.arrayBuffer();
  });
  const loaded = import("./pyodide/pyodide.mjs").then(({ loadPyodide }) => loadPyodide());
  const [pyodide, archive] = await Promise.all([loaded, packages]);
  pyodide.unpackArchive(archive, "zip", { extractDir: pyodide.runPython("import site; site.getsitepackages()[0]") });
  return pyodide.pyimport("playground").answer;
}

const started = start();
let latest;

onmessage = async ({ data }) => {
  const { code, mode, dtype } = (latest = data);
  let stage = "start";
  try {
    const answer = await started;
    if (data !== latest) return; // Another was asked for while Python started.
    postMessage({ status: "Running…" });
    stage = "run";
    postMessage({ answer: JSON.parse(answer(code, mode, dtype)) });
  } catch (error) {
    postMessage({ failedTo: stage, reason: String(error.message ?? error).trim().split("\n").at(-1) });
  }
};
