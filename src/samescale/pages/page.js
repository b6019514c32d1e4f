// Drag and drop, progress, the upload size check, saving and printing. The served forms also work without it.
//
// The script that follows this one defines `transport`. Its `fetchFile(url)` and `submitForm(url, formData)` resolve to
// a Response, and the latter displays a successful one. `connectionError` is the message if they reject.
"use strict";

const findElement = (selector) => document.querySelector(selector);
const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The current selection, as [path, file] pairs. A new selection replaces it, so that patients' files never mix.
let selectedFiles = [];

function selectFiles(files) {
  selectedFiles = files;
  const names = [...new Set(files.map(([path]) => path.replace(/\/.*/, "/")))];
  const suffix = names.length > 8 ? ` and ${names.length - 8} more` : "";
  findElement("#selection").textContent = files.length ? `${formatCount(files.length, "file")}: ${names.slice(0, 8).join(", ")}${suffix}` : "";
}

function showErrors(...lines) {
  showErrorElements(...lines.map((line) => Object.assign(document.createElement("p"), { textContent: line })));
}

function showErrorElements(...elements) {
  findElement("#errors").replaceChildren(...elements);
  findElement("#errors").hidden = !elements.length;
  if (elements.length) findElement("#errors").scrollIntoView({ block: "nearest" });
}

function showProgress(description, completed, total) {
  findElement("#step").textContent = description;
  // Without a GPU, the animation of an indeterminate bar takes processor time from the job.
  findElement("progress").value = total ? completed / total : 0;
}

function setBusy(isBusy) {
  findElement("fieldset").disabled = isBusy;
  findElement("#progress").hidden = !isBusy;
  if (isBusy) findElement("#progress").scrollIntoView({ block: "nearest" });
}

async function listEntryFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const reader = entry.createReader();
  const files = [];
  // readEntries returns a directory's entries in batches, then an empty batch.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) files.push(...(await listEntryFiles(child)));
  }
  return files;
}

async function listHandleFiles(handle, path = handle.name) {
  if (handle.kind === "file") return [[path, await handle.getFile()]];
  const children = await Array.fromAsync(handle.values(), (child) => listHandleFiles(child, `${path}/${child.name}`));
  return children.flat();
}

// It reads `item` before it first awaits, since an item is valid only during its event.
async function listDroppedFiles(item) {
  const entry = item.webkitGetAsEntry();
  if (!entry?.isDirectory) return [[item.getAsFile().name, item.getAsFile()]];
  // In a page that was opened from disk, Chromium reads a directory only through its handle.
  const needsHandle = location.protocol === "file:" && item.getAsFileSystemHandle;
  return needsHandle ? listHandleFiles(await item.getAsFileSystemHandle()) : listEntryFiles(entry);
}

async function handleDrop(event) {
  if (event.target.matches?.("input[type=file]") && !event.target.closest("#drop")) return; // It handles the drop.
  event.preventDefault();
  findElement("#drop")?.classList.remove("drag-over");
  if (!findElement("#drop") || findElement("fieldset").disabled) return;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  selectFiles([]);
  showErrors();
  try {
    selectFiles((await Promise.all(items.map(listDroppedFiles))).flat());
    if (!selectedFiles.length) showErrors("The dropped items contain no file.");
  } catch {
    showErrors("The browser could not read the dropped items. Choose them with a button instead.");
  }
}

// Returns the response if it is a success. Otherwise shows its errors, or that there is no response.
async function checkResponse(responsePromise) {
  const response = await responsePromise.catch(() => null);
  if (response?.ok) return response;
  const errors = parseHtml((await response?.text()) ?? "").querySelector("#errors");
  if (errors) showErrorElements(...errors.children);
  else showErrors(transport.connectionError);
}

async function submitForm(form) {
  const data = new FormData(form);
  data.delete("files");
  for (const [path, file] of selectedFiles) data.append("files", file, path);
  // Each part of a form also has a header, which counts towards the limit.
  const byteCount = [...data.values()].reduce((sum, part) => sum + (part.size ?? 0) + 400, 0);
  if (byteCount >= form.dataset.maxBytes || selectedFiles.length > form.dataset.maxFiles) return showErrors(form.dataset.uploadLimitError);
  showErrors();
  setBusy(true);
  if (!(await checkResponse(transport.submitForm(form.getAttribute("action"), data)))) setBusy(false);
}

// Following the link would hide a failure, or replace the report with an error page.
async function saveFile(link) {
  const response = await checkResponse(transport.fetchFile(link.getAttribute("href")));
  if (!response) return;
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function retryWithTransfer() {
  findElement("[name=transfer]").checked = true;
  submitForm(findElement("form"));
}

function selectChosenFiles(input) {
  selectFiles([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
  showErrors();
  input.value = "";
}

// Events are delegated, so that controls work while the document loads, and after its content is replaced.
function handleEvents(type, selector, handler) {
  addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (!element || event.defaultPrevented) return;
    event.preventDefault();
    handler(element);
  });
}

document.documentElement.classList.add("scripted");
handleEvents("submit", "form", submitForm);
handleEvents("change", "#drop input", selectChosenFiles);
handleEvents("click", "#print", () => print());
handleEvents("click", "a[download]", saveFile);
handleEvents("click", "main:has([name=transfer]) #retry", retryWithTransfer);
addEventListener("dragover", (event) => {
  event.preventDefault();
  findElement("#drop")?.classList.add("drag-over");
});
addEventListener("dragleave", () => findElement("#drop")?.classList.remove("drag-over"));
addEventListener("drop", handleDrop);
