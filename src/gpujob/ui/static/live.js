// Keeps each element that has `data-panel` filled with the HTML that the server sends for it.

import { morph } from "./morph.js";
import { post, token } from "./token.js";

const RETRY_MS = 1000;
const SILENCE_MS = 20_000;

const latest = new Map(); // The HTML of each URL that is asked for, or null until it has come.
const painted = new WeakMap(); // The URL and the HTML that each element shows.
let socket = null;
let asked = "";

// Paints what has come, and tells the server which panels the page now has.
export function refresh() {
  paintAll(document);
  // A tab out of sight costs the cluster nothing, but keeps what was taken once and on demand.
  const wanted = document.hidden ? "[data-panel][data-once]" : "[data-panel]";
  const urls = new Set([...document.querySelectorAll(wanted)].map((each) => each.dataset.panel));
  for (const url of latest.keys()) if (!urls.has(url)) latest.delete(url);
  for (const url of urls) if (!latest.has(url)) latest.set(url, null);
  const message = JSON.stringify([...urls]);
  if (socket?.readyState === WebSocket.OPEN && message !== asked) socket.send((asked = message));
}

function paintAll(within) {
  for (const element of within.querySelectorAll("[data-panel]")) {
    if (element.isConnected && paint(element)) paintAll(element);
  }
}

function paint(element) {
  const url = element.dataset.panel;
  const html = latest.get(url) ?? null;
  const shown = painted.get(element);
  if (element.ariaBusy !== String(html === null)) element.ariaBusy = html === null;
  if (html === null) return false;
  if (shown?.url !== url) element.classList.remove("paused");
  else if (shown.html === html || element.classList.contains("paused")) return false;
  painted.set(element, { url, html });
  morph(element, html);
  if ("follows" in element.dataset) element.scrollTop = element.scrollHeight;
  dispatchEvent(new Event("painted"));
  return true;
}

function showTrouble(id) {
  for (const banner of document.querySelectorAll("#lost, #refused")) {
    banner.hidden = banner.id !== id;
  }
}

function connect() {
  const opened = new WebSocket(`ws://${location.host}/api/live`, ["gpujob", token()]);
  let silence = setTimeout(giveUp, SILENCE_MS);

  async function giveUp() {
    clearTimeout(silence);
    opened.onclose = opened.onmessage = opened.onopen = null;
    opened.close();
    if (document.querySelector("#refused").hidden) showTrouble("lost");
    const reply = await post("/api/check").catch(() => null);
    showTrouble(reply?.status === 401 ? "refused" : "lost");
    setTimeout(connect, RETRY_MS);
  }

  opened.onclose = giveUp;
  opened.onopen = () => {
    [socket, asked] = [opened, ""];
    latest.clear();
    showTrouble(null);
    refresh();
  };
  opened.onmessage = (message) => {
    clearTimeout(silence);
    silence = setTimeout(giveUp, SILENCE_MS);
    for (const [url, html] of Object.entries(JSON.parse(message.data))) {
      if (latest.has(url)) latest.set(url, html);
    }
    refresh();
  };
}

// A log stands still while its reader has scrolled up.
function pauseOrFollow({ target }) {
  if (!target.matches?.(".log-frame > .log")) return;
  const isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 24;
  target.classList.toggle("paused", !isAtEnd);
  refresh();
}

addEventListener("scroll", pauseOrFollow, { capture: true });
// Twice, so that the second call marks as busy what the first has stopped asking for.
document.addEventListener("visibilitychange", () => [refresh(), refresh()]);
connect();
