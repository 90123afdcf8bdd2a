// <curve-chart>: the curves in `data-curves`, with the URL's scale, smoothing and zoom.

import { editParameters, parameter } from "./location.js";
import { scale, short, smoothed } from "./scales.js";

const MARGIN = { top: 18, right: 12, bottom: 24, left: 54 };
const NAMES_WIDTH = 120;
const MOST_NAMED = 12;
const LINE_HEIGHT = 13;
const SHORTEST_DRAG = 6;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function range(values) {
  return values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
}

function zoomTo(low, high) {
  const zoom = low < high ? [low, high].map((edge) => Number(edge.toPrecision(10))).join() : "";
  editParameters((parameters) => parameters.set("zoom", zoom));
}

class CurveChart extends HTMLElement {
  static observedAttributes = ["data-curves"];

  #resizes = new ResizeObserver(() => this.#draw());
  #redraw = () => this.#draw();
  #data;
  #pointer = null; // Where it is, in pixels.
  #dragStart = null;
  #plot = null; // What was last drawn.

  constructor() {
    super();
    this.onpointermove = (event) => this.#point(this.#inside(event));
    this.onpointerleave = this.onblur = () => this.#point(null);
    this.onpointerdown = (event) => {
      if (event.button) return;
      this.#dragStart = this.#inside(event).x;
      this.setPointerCapture(event.pointerId);
    };
    this.onpointerup = (event) => this.#endDrag(this.#inside(event).x);
    this.onpointercancel = () => (this.#dragStart = null);
    this.ondblclick = () => zoomTo(0, 0);
    this.onkeydown = (event) => this.#press(event);
  }

  connectedCallback() {
    this.#resizes.observe(this);
    for (const name of ["navigated", "popstate"]) addEventListener(name, this.#redraw);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    for (const name of ["navigated", "popstate"]) removeEventListener(name, this.#redraw);
  }

  attributeChangedCallback() {
    this.#data = JSON.parse(this.dataset.curves);
    if (this.#plot) this.#draw();
  }

  // Brings one series forward, or with null none.
  highlight(style) {
    for (const group of this.querySelectorAll("[data-style]")) {
      group.classList.toggle("faded", style !== null && group.dataset.style !== String(style));
    }
  }

  #draw() {
    const [isLog, weight] = [parameter("scale") === "log", Math.min(Number(parameter("smooth")) || 0, 0.99)];
    const { series, axis } = this.#data;
    const isDrawable = (value) => value !== null && (!isLog || value > 0);
    const lines = series.flatMap(({ name, style, attempts }) =>
      attempts.map((each, n) => {
        const redoneFrom = Math.min(...attempts.slice(n + 1).map((later) => later.x[0]));
        return { ...each, name, style, redoneFrom, smooth: smoothed(each.y, weight) };
      }),
    );
    const zoom = parameter("zoom").split(",").map(Number);
    const [low, high] = zoom[0] < zoom[1] ? zoom : range(lines.flatMap((line) => line.x));
    const points = lines.flatMap((line) =>
      line.x.flatMap((x, n) => (x >= low && x <= high ? { line, x, y: line.y[n], smooth: line.smooth[n] } : [])),
    );
    const values = points.map((point) => point.y).filter(isDrawable);
    const hasNames = series.length > 1 && series.length <= MOST_NAMED && this.clientWidth > 600;
    const right = this.clientWidth - (hasNames ? NAMES_WIDTH : MARGIN.right);
    const bottom = this.clientHeight - MARGIN.bottom;
    const x = scale(low, high, MARGIN.left, right);
    const y = scale(...range(values), bottom - 4, MARGIN.top, isLog);

    this.replaceChildren();
    const svg = add(this, "svg");
    this.#plot = { x, y, right, bottom, points, isDrawable, weight };
    if (values.length) {
      this.#drawAxes(svg, axis);
      // A nested picture with the same coordinates clips the lines to the plot.
      const box = { x: MARGIN.left, y: 0, width: Math.max(right - MARGIN.left + 2, 0), height: bottom };
      const clipped = add(svg, "svg", { ...box, viewBox: Object.values(box).join(" ") });
      for (const line of lines) this.#drawLine(clipped, line);
      this.#drawRestarts(clipped, lines);
      if (hasNames) this.#drawNames(svg);
    } else {
      const words = isLog ? "No value here is above zero." : "There are no values here.";
      add(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, words);
    }
    this.#plot.marks = add(svg, "g");
    this.#plot.tip = this.appendChild(Object.assign(document.createElement("div"), { className: "tip" }));
    this.#point(this.#pointer);
  }

  #drawAxes(svg, axis) {
    const { x, y, right, bottom } = this.#plot;
    for (const tick of y.ticks(Math.max(4, Math.floor(bottom / 45)))) {
      add(svg, "path", { class: "grid", d: `M${MARGIN.left} ${Math.round(y.place(tick)) + 0.5}H${right}` });
      add(svg, "text", { x: MARGIN.left - 6, y: y.place(tick) + 4, "text-anchor": "end" }, short(tick));
    }
    add(svg, "text", { x: MARGIN.left - 18, y: bottom + 17, "text-anchor": "end" }, axis.replace("minutes", "min"));
    const ticks = x.ticks(Math.max(2, Math.floor((right - MARGIN.left) / 56)));
    for (const tick of ticks.filter((each) => axis !== "step" || Number.isInteger(each))) {
      const anchor = x.place(tick) > this.clientWidth - 30 ? "end" : "middle";
      add(svg, "text", { x: x.place(tick), y: bottom + 17, "text-anchor": anchor }, short(tick, 6));
    }
  }

  #drawLine(parent, line) {
    const { x, y, isDrawable, weight } = this.#plot;
    // A value that cannot be drawn leaves a gap. `h0` shows a point that stands alone.
    const path = (values) =>
      values.map((value, n) => {
        if (!isDrawable(value)) return "";
        const place = `${x.place(line.x[n]).toFixed(1)} ${y.place(value).toFixed(1)}`;
        return n && isDrawable(values[n - 1]) ? `L${place}` : `M${place}h0`;
      }).join("");
    const group = add(parent, "g", { "data-style": line.style, class: `hue-${line.style % 8}` });
    if (weight) add(group, "path", { class: "series raw", d: path(line.y) });
    const kind = line.y.length === 1 ? "lone" : `dash-${line.style % 5}`;
    // What a later attempt did again steps back, so that the curve reads as one line.
    const only = (isWanted) => line.smooth.map((value, n) => (isWanted(line.x[n]) ? value : null));
    add(group, "path", { class: "series redone", d: path(only((at) => at >= line.redoneFrom)) });
    add(group, "path", { class: `series ${kind}`, d: path(only((at) => at <= line.redoneFrom)) });
  }

  #drawRestarts(parent, lines) {
    const { x, right, bottom } = this.#plot;
    let labelled = -Infinity;
    for (const line of this.#data.series.length === 1 ? lines.slice(1) : []) {
      const place = x.place(line.x[0]);
      add(parent, "path", { class: "restart", d: `M${place} 3V${bottom}` });
      if (Math.abs(place - labelled) < 64) continue;
      const side = place > right - 64 ? { x: place - 4, "text-anchor": "end" } : { x: place + 4 };
      add(parent, "text", { y: 11, ...side }, `attempt ${line.attempt}`);
      labelled = place;
    }
  }

  // Each name stands level with its curve's end, or as near as the other names allow.
  #drawNames(svg) {
    const { y, right, bottom, points, isDrawable } = this.#plot;
    const ends = new Map(points.filter((p) => isDrawable(p.smooth)).map((p) => [p.line.style, p]));
    const lowestFirst = [...ends.values()].sort((a, b) => a.smooth - b.smooth);
    let taken = bottom + LINE_HEIGHT;
    lowestFirst.forEach(({ line, smooth }, n) => {
      const roomAbove = LINE_HEIGHT * (lowestFirst.length - n);
      taken = Math.max(Math.min(y.place(smooth) + 4, taken - LINE_HEIGHT), roomAbove);
      const name = line.name.length > 17 ? `…${line.name.slice(-16)}` : line.name;
      const style = { "data-style": line.style, class: `name hue-${line.style % 8}` };
      add(svg, "text", { x: right + 8, y: taken, ...style }, name);
    });
  }

  #inside({ clientX, clientY }) {
    const { left, top } = this.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  // Marks the point that is nearest to the pointer, and says what it is.
  #point(pointer) {
    this.#pointer = pointer;
    if (!this.#plot) return;
    const { x, y, bottom, points, isDrawable, marks, tip } = this.#plot;
    const placed = (p) => [x.place(p.x), isDrawable(p.smooth) ? y.place(p.smooth) : MARGIN.top];
    let [nearest, least] = [null, Infinity];
    for (const point of pointer ? points : []) {
      const [left, top] = placed(point);
      const distance = Math.hypot(left - pointer.x, (top - pointer.y) / 4);
      if (distance < least) [nearest, least] = [point, distance];
    }
    marks.replaceChildren();
    tip.hidden = !nearest;
    const isOverlay = this.#data.series.length > 1;
    if (isOverlay) this.highlight(nearest?.line.style ?? null);
    if (!nearest) return;
    if (this.#dragStart !== null) {
      const [from, to] = range([this.#dragStart, pointer.x]);
      add(marks, "rect", { class: "chosen", x: from, width: to - from, height: bottom });
    }
    const [[left, top], { line }] = [placed(nearest), nearest];
    add(marks, "path", { class: "cursor", d: `M${left} ${MARGIN.top}V${bottom}` });
    add(marks, "circle", { class: `hue-${line.style % 8}`, cx: left, cy: top, r: 3.5 });
    const smoothing = this.#plot.weight ? ` (smoothed ${short(nearest.smooth)})` : "";
    tip.textContent = [
      isOverlay && line.name,
      `${this.#data.metric} ${short(nearest.y, 6)}${smoothing}`,
      `${this.#data.axis} ${short(nearest.x, 6)}${line.attempt ? `, attempt ${line.attempt}` : ""}`,
    ].filter(Boolean).join("\n");
    tip.style.left = `${left > this.clientWidth / 2 ? left - tip.offsetWidth - 10 : left + 10}px`;
    tip.style.top = `${Math.max(0, top - tip.offsetHeight - 6)}px`;
  }

  #endDrag(end) {
    const start = this.#dragStart;
    this.#dragStart = null;
    if (start === null || Math.abs(end - start) < SHORTEST_DRAG) return;
    zoomTo(...range([start, end].map(this.#plot.x.value)));
  }

  #press(event) {
    if (!this.#plot || event.ctrlKey || event.metaKey || event.altKey) return;
    const { x, right, bottom } = this.#plot;
    const at = this.#pointer ?? { x: right, y: bottom / 2 };
    const step = (right - MARGIN.left) / 50;
    const move = { ArrowLeft: [-step, 0], ArrowRight: [step, 0], ArrowUp: [0, -12], ArrowDown: [0, 12] }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: 0, Escape: 0 }[event.key];
    const within = (value, low, high) => Math.max(low, Math.min(value, high));
    if (move) this.#point({ x: within(at.x + move[0], MARGIN.left, right), y: within(at.y + move[1], 0, bottom) });
    else if (factor === undefined) return;
    else zoomTo(...[MARGIN.left, right].map((edge) => x.value(at.x + (edge - at.x) * factor)));
    event.preventDefault();
  }
}

customElements.define("curve-chart", CurveChart);

// A row of the table below a chart brings its curve forward.
for (const name of ["pointerover", "focusin"]) {
  addEventListener(name, ({ target }) => {
    if (target.closest("curve-chart")) return;
    const style = target.closest("[data-series]")?.dataset.series ?? null;
    document.querySelector("#overlay curve-chart")?.highlight(style);
  });
}
