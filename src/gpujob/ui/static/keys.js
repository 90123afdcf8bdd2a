// The keyboard: / searches, j and k step through rows, and the arrows move in a grid of ranks.

function stepThroughRows(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.max(0, Math.min(next, rows.length - 1))]?.focus();
}

function moveInGrid(cell, key) {
  const cells = [...cell.closest("[data-grid]").querySelectorAll("a")];
  const across = cells.filter((each) => each.offsetTop === cells[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  cells[cells.indexOf(cell) + step]?.focus();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  if (target.matches("select, input:not([type=checkbox])")) {
    if (key !== "Enter" || target.id !== "search") return;
    stepThroughRows(1);
  } else if (key === "/") document.querySelector("#search")?.select();
  else if (key === "j" || key === "k") stepThroughRows(key === "j" ? 1 : -1);
  else if (key.startsWith("Arrow") && target.closest("[data-grid]")) moveInGrid(target, key);
  else return;
  event.preventDefault();
});
