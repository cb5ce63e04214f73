// The map: clusters on a canvas that pans and zooms, with the labels that have room.
// Places run from 0 to 1 across the first view. A node is a cluster, or a group of a coarser level.
"use strict";

const INK = "#1f2933",
  SOFT = "#5b6775",
  FAINT = "#9aa5b1",
  GRID = "#e9edf1",
  PAPER = "#fbfcfd";
const AREA_PER_LABEL = 5000; // square pixels
const MIN_SIDE = 50; // pixels; a hidden frame has none
const MAX_ZOOM = 1e5;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The least of 1, 2 or 5 times a power of ten that is no less than `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

class ClusterMap {
  /** `levels` has the clusters, then ever coarser groups. `onPick` gets a cluster, or null. */
  constructor(canvas, data, levels, onPick) {
    Object.assign(this, { canvas, data, levels, onPick, widths: new Map() });
    this.pen = canvas.getContext("2d");
    this.view = { x: 0.5, y: 0.5, zoom: 1 };
    this.margin = data.axes.length ? { left: 76, bottom: 44 } : { left: 0, bottom: 0 };
    this.lit = this.selected = this.hovered = null; // `lit`: the clusters that are not faded
    this.dots = data.dots.map(([place, at, area]) => ({ place, area, cluster: levels[0][at] }));
    this.measureNodes();
    this.listen();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  /** Give each node a `box` around it, and each group a `place` on its most central member. */
  measureNodes() {
    const widen = (box, [x, y, rx = 0, ry = 0]) => [
      Math.min(box[0], x - rx),
      Math.min(box[1], y - ry),
      Math.max(box[2], x + rx),
      Math.max(box[3], y + ry),
    ];
    for (const node of this.levels.flat()) {
      const places = node.members.map((member) => member.place);
      node.box = places.reduce(widen, [Infinity, Infinity, -Infinity, -Infinity]);
      const [x, y] = [0, 1].map(
        (axis) => places.map((place) => place[axis]).sort((a, b) => a - b)[places.length >> 1],
      );
      const away = (place) => Math.hypot(place[0] - x, place[1] - y);
      node.place = places.reduce((best, place) => (away(place) < away(best) ? place : best));
    }
    for (const { place, cluster } of this.dots) cluster.box = widen(cluster.box, place);
  }

  /** Pixels for a unit of each axis. */
  scales(zoom = this.view.zoom) {
    const across = this.width - 24,
      up = this.height - 24,
      aspect = this.data.aspect;
    const side = Math.min(across, up / aspect);
    return aspect ? [zoom * side, zoom * side * aspect] : [zoom * across, zoom * up];
  }

  /** A place and its radii, in pixels. */
  onScreen([x, y, rx = 0, ry = 0]) {
    const [sx, sy] = this.scale,
      { view, margin } = this;
    return [
      margin.left + this.width / 2 + (x - view.x) * sx,
      this.height / 2 - (y - view.y) * sy,
      rx * sx,
      ry * sy,
    ];
  }

  isVisible([x, y, rx, ry]) {
    const left = this.margin.left;
    return x + rx > left && x - rx < left + this.width && y + ry > 0 && y - ry < this.height;
  }

  /** The nearest cluster whose circle or dots are under the pointer. */
  clusterAt({ offsetX, offsetY }) {
    let found = null,
      least = Infinity;
    for (const mark of [...this.levels[0], ...this.dots]) {
      const [x, y, rx, ry] = this.onScreen(mark.place),
        dx = offsetX - x,
        dy = offsetY - y;
      const away = Math.hypot(dx, dy);
      if (away < least && Math.hypot(dx / (rx + 7), dy / (ry + 7)) < 1)
        [found, least] = [mark.cluster ?? mark, away];
    }
    return found;
  }

  listen() {
    const { canvas } = this,
      pointers = new Map();
    let dragged = 0;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
      dragged = 0;
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
    canvas.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return this.hover(this.clusterAt(event));
      const other = [...pointers.values()].find((pointer) => pointer !== last);
      const dx = event.clientX - last.clientX,
        dy = event.clientY - last.clientY;
      pointers.set(event.pointerId, event);
      dragged += Math.hypot(dx, dy);
      if (other) {
        // a pinch
        const gap = (one) =>
          Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
        return this.jumpTo(this.zoomed(gap(event) / gap(last), other));
      }
      const { x, y, zoom } = this.view;
      this.jumpTo({ x: x - dx / this.scale[0], y: y + dy / this.scale[1], zoom });
    };
    canvas.onpointerleave = () => this.hover(null);
    canvas.onclick = (event) => dragged < 5 && this.onPick(this.clusterAt(event));
    canvas.ondblclick = (event) => this.flyTo(this.zoomed(2, event));
    canvas.onwheel = (event) => {
      // until the map is clicked, the wheel scrolls the page
      if (!event.ctrlKey && document.activeElement !== canvas) return;
      event.preventDefault();
      this.jumpTo(this.zoomed(2 ** clamp(-event.deltaY / 100, -0.4, 0.4), event));
    };
  }

  hover(node) {
    if (node === this.hovered) return;
    this.hovered = node;
    this.canvas.style.cursor = node ? "pointer" : "";
    this.redraw();
  }

  /** The view after zooming, with the place under the pointer staying where it is. */
  zoomed(factor, pointer) {
    const { x, y, zoom: before } = this.view,
      zoom = clamp(before * factor, this.data.axes.length ? 1 / MAX_ZOOM : 1, MAX_ZOOM);
    const [cx, cy] = this.onScreen([x, y]),
      [sx, sy] = this.scale,
      part = 1 - before / zoom;
    const dx = pointer ? pointer.offsetX - cx : 0,
      dy = pointer ? pointer.offsetY - cy : 0;
    return { x: x + (dx / sx) * part, y: y - (dy / sy) * part, zoom };
  }

  /** Fly to a node, and leave room around a cluster for its neighbors. With none, show all. */
  frame(node) {
    if (!node) return this.flyTo({ x: 0.5, y: 0.5, zoom: 1 });
    const [left, bottom, right, top] = node.box,
      [sx, sy] = this.scales(1);
    const filled = Math.max(
      ((right - left) * sx) / this.width,
      ((top - bottom) * sy) / this.height,
    );
    const zoom = filled ? clamp((node.level ? 0.85 : 0.09) / filled, 1, MAX_ZOOM) : this.view.zoom;
    const isInside = zoom === 1 && Math.min(left, bottom) >= 0 && Math.max(right, top) <= 1;
    this.flyTo(
      isInside ? { x: 0.5, y: 0.5, zoom } : { x: (left + right) / 2, y: (bottom + top) / 2, zoom },
    );
  }

  flyTo(goal) {
    if (matchMedia("(prefers-reduced-motion)").matches) return this.jumpTo(goal);
    this.flight = { from: this.view, goal, start: performance.now() };
    this.redraw();
  }

  jumpTo(view) {
    [this.view, this.flight] = [view, null];
    this.redraw();
  }

  redraw() {
    this.request ||= requestAnimationFrame(() => {
      this.request = 0;
      if (this.flight) {
        const { from, goal, start } = this.flight,
          time = Math.min((performance.now() - start) / 400, 1);
        const between = (a, b) => a + (b - a) * time * (2 - time);
        this.view = {
          x: between(from.x, goal.x),
          y: between(from.y, goal.y),
          zoom: 1 / between(1 / from.zoom, 1 / goal.zoom),
        };
        time < 1 ? this.redraw() : (this.flight = null);
      }
      this.draw();
    });
  }

  draw() {
    const { canvas, pen, margin } = this,
      { clientWidth, clientHeight } = canvas;
    [canvas.width, canvas.height] = [
      clientWidth * devicePixelRatio,
      clientHeight * devicePixelRatio,
    ];
    this.width = Math.max(clientWidth - margin.left, MIN_SIDE);
    this.height = Math.max(clientHeight - margin.bottom, MIN_SIDE);
    this.scale = this.scales();
    canvas.style.touchAction = this.view.zoom > 1 ? "none" : "";
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, {
      textAlign: "center",
      textBaseline: "middle",
      lineJoin: "round",
      font: "11px system-ui, sans-serif",
    });
    this.data.axes.forEach((axis, at) => this.drawAxis(at, ...axis));
    pen.beginPath();
    pen.rect(margin.left, 0, this.width, this.height);
    pen.clip();
    this.drawDots();
    this.drawClusters();
    if (this.data.widthKm) this.drawScaleBar();
    this.drawLabels();
  }

  line(color, ...points) {
    const { pen } = this;
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    pen.strokeStyle = color;
    pen.stroke();
  }

  drawAxis(at, title, origin, span) {
    const { pen, margin, width, height } = this,
      isGlobe = this.data.widthKm > 0;
    const perPixel = span / this.scale[at],
      middle = origin + span * (at ? this.view.y : this.view.x);
    const least = perPixel * (at ? 50 : 70),
      reach = (perPixel * (at ? height : width)) / 2;
    const step = isGlobe && least > 20 ? 30 * Math.ceil(least / 30) : roundStep(least);
    const digits = clamp(Math.ceil(Math.log10((Math.abs(middle) + reach) / step)) + 1, 1, 17);
    const notation = Math.abs(Math.log10(step)) > 6 ? "scientific" : "standard";
    const format = new Intl.NumberFormat("en", { maximumSignificantDigits: digits, notation })
      .format;
    const first = Math.ceil((middle - reach) / step);
    pen.fillStyle = SOFT;
    for (let tick = 0; tick <= (2 * reach) / step; tick++) {
      const value = (first + tick) * step,
        [x, y] = this.onScreen(Array(2).fill((value - origin) / span));
      const text = format(isGlobe && !at ? value - 360 * Math.round(value / 360) : value);
      if (value > middle + reach || (isGlobe && at && Math.abs(value) > 90)) continue;
      pen.textAlign = at ? "right" : "center";
      this.line(
        GRID,
        ...(at
          ? [
              [margin.left, y],
              [margin.left + width, y],
            ]
          : [
              [x, 0],
              [x, height],
            ]),
      );
      pen.fillText(text, ...(at ? [margin.left - 5, y, 50] : [x, height + 10, 66]));
    }
    pen.save();
    Object.assign(pen, { textAlign: "center", fillStyle: INK, font: "12px system-ui, sans-serif" });
    pen.translate(...(at ? [12, height / 2] : [margin.left + width / 2, height + 30]));
    pen.rotate((-at * Math.PI) / 2);
    pen.fillText(title, 0, 0, at ? height : width);
    pen.restore();
    pen.textAlign = "center";
  }

  drawScaleBar() {
    const perKm = this.scale[0] / this.data.widthKm,
      km = roundStep(60 / perKm);
    const left = this.margin.left + 14,
      y = this.height - 14;
    this.line(INK, [left, y], [left + km * perKm, y]);
    this.pen.fillStyle = INK;
    this.pen.fillText(`${km.toLocaleString("en")} km`, left + (km * perKm) / 2, y - 9);
  }

  isLit(node) {
    return !this.lit || node.members.some((member) => this.lit.has(member));
  }

  oval([x, y, rx, ry], color, opacity) {
    const { pen } = this;
    Object.assign(pen, { fillStyle: color, globalAlpha: opacity });
    pen.beginPath();
    pen.ellipse(x, y, rx, ry, 0, 0, 2 * Math.PI);
    pen.fill();
  }

  drawDots() {
    const radius = clamp(100 * Math.sqrt(this.view.zoom / this.dots.length), 1, 2.6);
    const dot = (place, size, color, opacity) => {
      const [x, y] = this.onScreen(place),
        spot = [x, y, size, size];
      if (this.isVisible(spot)) this.oval(spot, color, opacity);
    };
    for (const place of this.data.outliers) dot(place, 0.8 * radius, FAINT, 0.5);
    for (const { place, area, cluster } of this.dots) {
      const opacity = !this.isLit(cluster) ? 0.15 : cluster.place[2] ? 0.35 : 0.85;
      dot(place, radius * Math.sqrt(area), cluster.color, opacity);
    }
  }

  drawClusters() {
    const { pen, selected } = this,
      fill = this.dots.length ? 0.07 : 0.42;
    pen.globalAlpha = 1;
    for (const other of selected?.related ?? [])
      this.line(FAINT, this.onScreen(selected.place), this.onScreen(other.place));
    for (const cluster of this.levels[0]) {
      const [x, y, rx, ry] = this.onScreen(cluster.place),
        [left, bottom, right, top] = cluster.box;
      const isSpeck = Math.max((right - left) * this.scale[0], (top - bottom) * this.scale[1]) < 10;
      const least = rx ? 1.5 : isSpeck ? 8 : 0; // a cluster with no radius is drawn by its dots
      const spot = [x, y, Math.max(rx, least), Math.max(ry, least)];
      if (!least || !this.isVisible(spot)) continue;
      const strength = this.isLit(cluster) ? 1 : 0.22,
        isMarked = cluster === selected || cluster === this.hovered;
      const isDot = rx > 0 && rx < 4 && !isMarked; // thousands of outlines would slow the dragging
      this.oval(spot, cluster.color, (isDot ? 0.75 : fill) * strength);
      if (isDot) continue;
      Object.assign(pen, {
        globalAlpha: strength,
        strokeStyle: isMarked ? INK : cluster.color,
        lineWidth: isMarked ? 2 : 1,
      });
      pen.stroke();
    }
    pen.globalAlpha = pen.lineWidth = 1;
  }

  /** Label the finest level that has room, then fill gaps from the next, and from faded nodes. */
  drawLabels() {
    const { pen, selected } = this,
      room = (this.width * this.height) / AREA_PER_LABEL,
      taken = [];
    const isInView = (node) => this.isVisible(this.onScreen(node.place));
    const inView = this.levels.map((nodes) => nodes.filter(isInView));
    const roomiest = (levels) => {
      const at = levels.findIndex((nodes, at) => nodes.length <= room || at === levels.length - 1);
      return [...levels[at], ...(levels[at - 1] ?? [])];
    };
    const picked = [this.hovered, !selected?.level && selected].filter(
      (node) => node && isInView(node),
    );
    const lit = roomiest(inView.map((nodes) => nodes.filter((node) => this.isLit(node))));
    for (const node of new Set([...picked, ...lit, ...roomiest(inView)])) {
      if (taken.length > (node.keywords.length ? room : 2 * room)) break; // ids are short
      const label = this.labelOf(node, picked.includes(node));
      const hits = (other) =>
        Math.abs(other.x - label.x) < (other.width + label.width) / 2 + 8 &&
        Math.abs(other.y - label.y) < (other.height + label.height) / 2 + 6;
      if (!taken.some(hits)) taken.push(label);
    }
    for (const { x, y, lines, font, size, color } of taken) {
      Object.assign(pen, {
        font,
        fillStyle: color,
        strokeStyle: PAPER + "d0",
        lineWidth: this.dots.length ? 5 : 3,
      });
      lines.forEach((line, at) => {
        const spot = [x, y + (at - (lines.length - 1) / 2) * 1.15 * size];
        pen.strokeText(line, ...spot);
        pen.fillText(line, ...spot);
      });
    }
  }

  widthOf(text, font) {
    if (!this.widths.has(font + text)) {
      this.pen.font = font;
      this.widths.set(font + text, this.pen.measureText(text).width);
    }
    return this.widths.get(font + text);
  }

  labelOf(node, isPicked) {
    const [x, y, , ry] = this.onScreen(node.place),
      left = this.margin.left,
      hasDots = this.dots.length > 0;
    const size = 11 + 1.5 * node.level,
      lines = hasDots && ry > 15 ? [...node.label, node.count] : node.label;
    const font = `${isPicked || node.level || hasDots ? 600 : 400} ${size}px system-ui, sans-serif`;
    const width = Math.max(...lines.map((line) => this.widthOf(line, font))),
      height = 1.15 * size * lines.length;
    const tallness = (node.box[3] - node.box[1]) * this.scale[1];
    const lift = hasDots && tallness < 24 ? tallness / 2 + height / 2 + 8 : 0; // or it would hide its cluster
    return {
      x: clamp(x, left + width / 2 + 3, left + this.width - width / 2 - 3),
      y: clamp(y - lift, height / 2 + 2, this.height - height / 2 - 2),
      width,
      height,
      lines,
      font,
      size,
      color: isPicked || this.isLit(node) ? INK : FAINT,
    };
  }
}
