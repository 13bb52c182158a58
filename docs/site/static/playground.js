// The front page. It is no module, since as file:// a module would not run even to say what is wrong.
(() => {
  const WORKER = new URL("worker.js", document.currentScript.src);
  const IN_FRAME = new URL("in_frame.js", WORKER);
  const PATIENCE_MS = 4000;
  const $ = (id) => document.getElementById(id);
  const examples = JSON.parse($("example-list").textContent);
  const code = $("code");
  let worker, mode, resizer, patience, markedLine;
  let isBusy = false;

  /** Children that are strings stay text. */
  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children.filter(Boolean));
    return made;
  }

  /** Sets what stands between backticks as code. */
  const prose = (text) => text.split(/`([^`\n]+)`/).map((piece, i) => (i % 2 ? element("code", {}, piece) : piece));

  function numberLines() {
    code.rows = Math.max(code.value.split("\n").length, 2);
    const numbers = code.value.split("\n").map((_, i) => element(i + 1 === markedLine ? "mark" : "span", {}, `${i + 1}\n`));
    $("line-numbers").replaceChildren(...numbers);
    [...$("examples").children].forEach((button, i) => (button.ariaPressed = examples[i].code.trim() === code.value));
  }

  function setBusy(busy, status = "") {
    isBusy = busy;
    clearTimeout(patience);
    $("stop").hidden = !busy;
    $("result").ariaBusy = busy;
    $("status").textContent = status;
  }

  function mistakeBox({ title, message, line, source }) {
    const quoted = source && element("pre", {}, element("span", {}, `${line}  `), source);
    return element("div", { className: "mistake" }, element("b", {}, title), quoted, element("p", {}, ...prose(message)));
  }

  function show({ notes = [], printed, mistake, warning, tape, report }) {
    markedLine = mistake?.line;
    numberLines();
    const frame = tape && element("iframe", { className: "picture", title: "The tape", sandbox: "allow-scripts" });
    if (frame) frame.srcdoc = `${tape}<script>${resizer}</script>`;
    const parts = [
      ...[mistake, warning].filter(Boolean).map(mistakeBox),
      ...notes.map((note) => element("p", { className: "remark" }, ...prose(note))),
      printed && element("pre", { className: "printed" }, printed),
      report && element("div", { innerHTML: report }), // The lab has escaped the user's text in it.
      frame,
    ];
    $("result").replaceChildren(...parts.filter(Boolean));
  }

  function endWorker() {
    worker?.terminate();
    worker = undefined;
  }

  function fail(stage, reason) {
    endWorker();
    setBusy(false);
    const [title, advice] =
      stage === "start"
        ? ["Python could not start", "Check your connection, and try again in an up-to-date browser."]
        : ["Python crashed", "It may have run out of memory, or recursed too deeply. The next run starts it afresh."];
    show({ mistake: { title, message: `${advice}\n(${reason})` } });
  }

  function receive({ data, target }) {
    target.hasStarted = true;
    if (data.failedTo) return fail(data.failedTo, data.reason);
    if (data.status) {
      setBusy(true, data.status);
      patience = setTimeout(() => ($("status").textContent = "Still running. If it loops for ever, press Stop."), PATIENCE_MS);
    } else {
      setBusy(false, "Ctrl+Enter runs it again.");
      show(data.answer);
    }
  }

  async function run(newMode = mode) {
    mode = newMode;
    for (const name of ["tape", "diagnosis"]) $(name).classList.toggle("chosen", name === mode);
    if (isBusy && worker?.hasStarted) endWorker();
    setBusy(true, worker?.hasStarted ? "Running…" : "Starting Python. The first visit downloads about 20 MB.");
    try {
      resizer ??= await (await fetch(IN_FRAME)).text();
      worker ??= Object.assign(new Worker(WORKER, { type: "module" }), {
        onmessage: receive,
        onerror: (error) => fail("start", error.message ?? "worker.js did not load"),
      });
      worker.postMessage({ code: code.value, mode, dtype: $("dtype").value });
    } catch (error) {
      fail("start", error.message);
    }
  }

  function choose(example) {
    code.value = example.code.trim();
    $("dtype").value = example.dtype;
    markedLine = undefined;
    numberLines();
    if (!$("tape").disabled) run(example.mode);
  }

  code.oninput = () => {
    markedLine = undefined;
    numberLines();
  };
  code.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return $(mode ?? "tape").click();
    const line = code.value.slice(0, code.selectionStart).split("\n").at(-1);
    const indent = line.match(/^\s*/)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
    document.execCommand("insertText", false, `\n${indent}`); // Unlike setting the value, it can be undone.
  };
  $("dtype").onchange = () => $(mode ?? "tape").click();
  $("stop").onclick = () => {
    endWorker();
    setBusy(false, "Stopped.");
    show({});
  };

  const isFile = location.protocol === "file:";
  $("cannot-start").hidden = !isFile;
  for (const name of ["tape", "diagnosis"]) Object.assign($(name), { disabled: isFile, onclick: () => run(name) });
  $("examples").append(...examples.map((each) => element("button", { onclick: () => choose(each) }, each.title)));
  choose(examples[0]);
})();
