// Keeps the live report up to date. Only what differs is changed, so the reader's place and selection stay.
"use strict";

const RECONNECT_MS = 1000;
// The server sends something every two seconds.
const SILENCE_MS = 6000;

// The page as the server last sent it, when that was, and whether it was the run's last.
let latest = document.cloneNode(true);
let receivedAt = new Date();
let hasEnded = false;
let silence;

// A list's rows move on, so one that the reader is selecting in waits until they are done.
function isHeld(node) {
  const selection = getSelection();
  return !selection.isCollapsed && node.matches("table, ul") && node.contains(selection.anchorNode);
}

function copyAttributes(node, wanted) {
  for (const name of node.getAttributeNames()) {
    // The reader opens and closes the `details`.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName) {
    node.replaceWith(document.importNode(wanted, true));
  } else if (node.nodeType === Node.TEXT_NODE) {
    node.data = wanted.data;
  } else if (!isHeld(node)) {
    copyAttributes(node, wanted);
    while (node.childNodes.length > wanted.childNodes.length) node.lastChild.remove();
    wanted.childNodes.forEach((child, place) => {
      if (node.childNodes[place]) update(node.childNodes[place], child);
      else node.append(document.importNode(child, true));
    });
  }
}

function show() {
  document.title = latest.title.replace(/^[^:]*/, latest.getElementById("state").textContent);
  update(document.body, latest.body);
}

function receive(event) {
  const page = new DOMParser().parseFromString(event.data, "text/html");
  if (page.querySelector("main") || !latest.querySelector("main")) {
    latest = page;
    receivedAt = new Date();
  } else {
    // The server has no figures just now, so the last ones stay.
    latest.getElementById("status").replaceWith(page.getElementById("status"));
  }
  hasEnded = event.type === "end";
  show();
}

function showLost(name, cause) {
  const state = latest.getElementById("state");
  state.textContent = name;
  state.className = `badge ${name.toLowerCase()}`;
  latest.getElementById("words").textContent =
    `${cause} These figures are from ${receivedAt.toLocaleTimeString()}, and go on with the run.`;
  show();
}

// A process that is frozen keeps its connections open.
function awaitNextEvent() {
  clearTimeout(silence);
  if (!hasEnded) silence = setTimeout(() => showLost("Frozen", "The run has stopped answering."), SILENCE_MS);
}

// Not every browser connects again by itself once a server has refused it.
function connect() {
  const events = new EventSource("events");
  events.addEventListener("page", receive);
  events.addEventListener("end", receive);
  for (const name of ["page", "end", "alive"]) events.addEventListener(name, awaitNextEvent);
  events.addEventListener("error", () => {
    events.close();
    clearTimeout(silence);
    if (!hasEnded) showLost("Disconnected", "The run was killed, or cannot be reached.");
    setTimeout(connect, RECONNECT_MS);
  });
}

document.addEventListener("selectionchange", () => {
  if (getSelection().isCollapsed) show();
});
awaitNextEvent();
connect();
