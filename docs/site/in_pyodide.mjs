// Runs Python in Pyodide, with no network: node in_pyodide.mjs PYODIDE SCRIPT FOLDER...

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [home, script, ...folders] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(join(home, "pyodide.mjs")));
// Pyodide would fetch the packages of its own list from a CDN.
const lock = JSON.parse(readFileSync(join(home, "pyodide-lock.json")));
const pyodide = await loadPyodide({ lockFileContents: { ...lock, packages: {} }, packageBaseUrl: `${home}/` });

const mounts = folders.map((_, index) => `/mounted/${index}/site-packages`);
folders.forEach((folder, index) => pyodide.mountNodeFS(mounts[index], folder));
pyodide.FS.chdir(mounts[0]);
pyodide.runPython(`import sys; sys.dont_write_bytecode = False; sys.path[:1] = ${JSON.stringify(mounts)}`);
try {
  await pyodide.runPythonAsync(script);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
