// What the inputs and buttons do. The templates choose that with `data-` attributes.

import { editParameters } from "./location.js";
import { post, token } from "./token.js";

const TYPING_MS = 150;
const TOAST_MS = 6000;

const toast = document.querySelector("#toast");
const dialog = document.querySelector("#confirm");
const typingTimers = new WeakMap();
let toastTimer;

function say(text, { isError = false } = {}) {
  toast.textContent = text;
  toast.className = isError ? "serious" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), isError ? 3 * TOAST_MS : TOAST_MS);
}

function store(control) {
  const name = control.dataset.param;
  editParameters((parameters) => {
    if (control.type !== "checkbox") parameters.set(name, control.value);
    else if (control.checked) parameters.append(name, control.value);
    else parameters.delete(name, control.value);
    if (!("keepsPage" in control.dataset)) parameters.delete("page");
    if (name === "x") parameters.delete("zoom"); // It was in the other axis' units.
  });
}

addEventListener("input", ({ target }) => {
  if (!target.dataset.param) return;
  if (target.matches("select, [type=checkbox]")) return store(target);
  clearTimeout(typingTimers.get(target));
  typingTimers.set(target, setTimeout(() => target.isConnected && store(target), TYPING_MS));
});

function isConfirmed({ dataset, textContent }) {
  dialog.querySelector("h2").textContent = dataset.question;
  dialog.querySelector("p").textContent = dataset.stakes;
  dialog.querySelector(".danger").textContent = textContent;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function act(button) {
  const [url, verb] = [button.dataset.post, button.textContent.toLowerCase()];
  if (button.dataset.question && !(await isConfirmed(button))) return;
  const reply = await post(url).catch(() => null);
  if (reply?.ok) return say(`Asked to ${verb} it.`);
  const why = reply ? await reply.text() : "the dashboard does not answer";
  say(`That did not work: ${why}`, { isError: true });
}

// A form lets the browser stream the file to disk. Its frame loads only if the answer is an error.
function download(button) {
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const frame = create("iframe", { name: crypto.randomUUID(), hidden: true });
  const form = create("form", { method: "POST", action: button.dataset.download, target: frame.name });
  form.append(create("input", { type: "hidden", name: "token", value: token() }));
  document.body.append(frame, form);
  frame.onload = () => {
    const why = frame.contentDocument?.body.textContent ?? "the dashboard does not answer";
    if (why) say(`The download failed: ${why}`, { isError: true });
  };
  form.submit();
  form.remove();
  say("The download starts in a moment.");
}

// A new value of `at` makes it another panel, which the server then takes afresh.
function takeAgain(button) {
  editParameters((parameters) => {
    for (const pair of new URLSearchParams(button.dataset.again)) parameters.set(...pair);
    parameters.set("at", Date.now());
  });
}

async function copy(button) {
  await navigator.clipboard.writeText(button.parentElement.querySelector("code").textContent);
  say("Copied.");
}

function follow(button) {
  const log = button.previousElementSibling;
  log.scrollTop = log.scrollHeight;
}

const BUTTONS = { post: act, download, again: takeAgain, copy, follow };

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const kind = button && Object.keys(BUTTONS).find((name) => name in button.dataset);
  if (kind) BUTTONS[kind](button);
});
