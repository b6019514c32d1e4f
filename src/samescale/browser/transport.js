// The transport of the HTML file: messages to a worker. Each page replaces the document's content.
const STATUS_TEXTS = {
  starting: "Starting, and running the self-test…",
  passed: "Self-test passed: this browser reproduces the publisher's result.",
  failed: "",
};
const ARCHIVE_SELECTOR = 'script[type="application/gzip"]';
let startupStatus = "starting";
let displayedUrl = "/";
let worker;
const pendingReplies = []; // The worker replies in the order of the messages.

function sendMessage(message, transfer) {
  const reply = Promise.withResolvers();
  worker.postMessage(message, transfer);
  pendingReplies.push(reply);
  return reply.promise;
}

function handleMessage({ data }) {
  if (data.failure) pendingReplies.shift().reject(new Error(data.failure));
  else if (!data.progress) pendingReplies.shift().resolve(data);
  else if (findElement("#progress")) showProgress(...data.progress);
}

function showStartupStatus(status = startupStatus) {
  startupStatus = status;
  if (findElement("#self-test")) findElement("#self-test").textContent = STATUS_TEXTS[status];
}

// Resolves to the element once the parser has created it, or to null if the document ends without it.
function waitForElement(selector) {
  return new Promise((resolve) => {
    const observer = new MutationObserver(checkElement);
    function checkElement() {
      if (!findElement(selector) && document.readyState === "loading") return;
      observer.disconnect();
      resolve(findElement(selector));
    }
    observer.observe(document, { childList: true, subtree: true });
    addEventListener("DOMContentLoaded", checkElement);
    checkElement();
  });
}

async function startPyodide() {
  await waitForElement(`${ARCHIVE_SELECTOR} + *`); // The first archive is then complete.
  showStartupStatus();
  worker = new Worker(URL.createObjectURL(new Blob([`${unpackArchive}\n(${runWorker})()`], { type: "text/javascript" })));
  worker.onmessage = handleMessage;
  worker.onerror = (event) => pendingReplies.splice(0).forEach(({ reject }) => reject(event));
  return sendMessage({ pyodideArchive: findElement(ARCHIVE_SELECTOR).text });
}

// Python starts in the worker while this thread parses and unpacks the other archives.
async function startWorker() {
  const pyodideStart = startPyodide();
  pyodideStart.catch(() => {}); // It is awaited below, unless the file is incomplete.
  if (!(await waitForElement("#end"))) throw new Error("This file is incomplete. Download it again.");
  let reply;
  try {
    const scripts = [...document.querySelectorAll(ARCHIVE_SELECTOR)].slice(1);
    const [, ...archives] = await Promise.all([pyodideStart, ...scripts.map((script) => unpackArchive(script.text))]);
    reply = await sendMessage({ archives }, archives.flatMap(({ buffers }) => buffers));
  } catch (error) {
    const advice = "Open it in a current Chrome, Edge or Firefox with WebAssembly enabled, or download it again.";
    throw new Error(`This file could not start. ${advice}\n${error.message ?? ""}`);
  }
  if (reply.selfTestMismatches !== "") throw new Error(`Self-test FAILED: this browser gives ${reply.selfTestMismatches}.`);
  showStartupStatus("passed");
}

const startup = startWorker();
startup.catch((error) => {
  showStartupStatus("failed");
  showErrors((transport.connectionError = error.message));
});

async function requestUrl(url, formData) {
  await startup;
  return sendMessage({ url, formEntries: formData && [...formData] }).catch((error) => {
    const advice = "Reload this page, and send these details to the publisher of this signature.";
    transport.connectionError = `samescale had an internal error. ${advice}\n${error.message}`;
    throw error;
  });
}

// Scripts that DOMParser creates never run, so this script's copy in each page is inert.
function displayPage({ url, body }, updateHistory) {
  const page = parseHtml(body);
  document.title = page.title;
  findElement("head style").replaceWith(page.querySelector("head style"));
  document.body.replaceWith(page.body);
  selectedFiles = [];
  displayedUrl = url;
  if (updateHistory) history.pushState(url, "");
  scrollTo(0, 0);
  showStartupStatus();
}

async function openUrl(url, updateHistory = true) {
  try {
    displayPage(await requestUrl(url), updateHistory);
  } catch {
    showErrors(transport.connectionError);
  }
}

const createResponse = ({ body, status, mediaType }) => new Response(new Blob([body], { type: mediaType }), { status });

const transport = {
  connectionError: "",

  fetchFile: (url) => requestUrl(url).then(createResponse),

  async submitForm(url, data) {
    showProgress(startupStatus === "starting" ? STATUS_TEXTS.starting : "Reading the files");
    const reply = await requestUrl(url, data);
    if (reply.status === 200) displayPage(reply, true);
    return createResponse(reply);
  },
};

handleEvents("click", 'a[href^="/"]', (link) => openUrl(link.getAttribute("href")));
history.replaceState(displayedUrl, "");
addEventListener("popstate", ({ state: url }) => {
  if (!url) history.replaceState(displayedUrl, ""); // A link to a fragment of the displayed page.
  else if (url !== displayedUrl) openUrl(url, false);
});
