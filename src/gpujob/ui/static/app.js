// Starts the page: its address names the main panel, and links change that without a reload.

import "./chart.js";
import "./controls.js";
import "./keys.js";
import { refresh } from "./live.js";
import { navigate } from "./location.js";

const main = document.querySelector("main");
const root = document.documentElement;

function showAddress() {
  main.dataset.panel = location.pathname + location.search;
  const screen = location.pathname.startsWith("/jobs/") ? "/" : location.pathname;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.pathname === screen ? "page" : "false";
  }
  refresh();
}

addEventListener("popstate", showAddress);
addEventListener("navigated", showAddress);
showAddress();

addEventListener("painted", () => {
  const heading = main.querySelector("h1");
  const title = heading ? `${heading.dataset.title ?? heading.textContent} · gpujob` : "gpujob";
  if (document.title !== title) document.title = title;
});

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!link || opensElsewhere) return;
  event.preventDefault();
  const isAnotherPage = link.pathname !== location.pathname || link.closest(".pages");
  navigate(link.href);
  if (isAnotherPage) scrollTo(0, 0);
});

root.dataset.theme = localStorage.theme ?? "";
document.querySelector("#theme").addEventListener("click", () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  root.dataset.theme = localStorage.theme = next === usual ? "" : next;
});
