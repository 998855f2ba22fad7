const MARGIN = { left: 68, right: 10, top: 18, bottom: 24 };
const LEAST_DRAG_PIXELS = 4;
/** A click so near to the mark of a failure means the failure. */
const MARK_PIXELS = 6;

/** The least of 1, 2, 5, 10, 20 and so on that is at least `rough`. */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, index) => (first + index) * step);
}

/** `end` is the largest position in view, which sets the unit. */
function positionLabel(position, end) {
  if (view.axis === "by_event") return count(position);
  const [unit, scale] = end >= 2e6 ? ["s", 1e6] : end >= 2e3 ? ["ms", 1e3] : ["µs", 1];
  return `${position / scale} ${unit}`;
}

/** The columns in view, merged so that each point has a pixel and keeps its highest values. */
function pointsInView(timeline, pixels) {
  const bands = timeline.bands[view.grouping];
  const [from, to] = view.zoom ?? [0, timeline.reserved.length];
  const stride = Math.ceil((to - from) / pixels);
  const liveAt = (column) => bands.reduce((sum, band) => sum + band[column], 0);
  const points = [];
  for (let first = from; first < to; first += stride) {
    const end = Math.min(first + stride, to);
    let fullest = first;
    for (let column = first; column < end; column++) if (liveAt(column) > liveAt(fullest)) fullest = column;
    const highest = (series) => Math.max(0, ...series.slice(first, end));
    const [reserved, recorded] = [highest(timeline.reserved), highest(timeline.recorded)];
    points.push({ first, end, live: liveAt(fullest), bands: bands.map((band) => band[fullest]), reserved, recorded });
  }
  return points;
}

function drawTimeline() {
  const chart = byId("timeline");
  const timeline = report[view.axis];
  const [right, bottom] = [chart.clientWidth - MARGIN.right, chart.clientHeight - MARGIN.bottom];
  const width = Math.max(1, right - MARGIN.left);
  const points = pointsInView(timeline, width);
  const [from, to] = [points[0].first, points.at(-1).end];
  const highest = Math.max(4, ...points.map((point) => Math.max(point.live, point.reserved, point.recorded)));
  const x = (column) => MARGIN.left + ((column - from) / (to - from)) * width;
  const y = (bytes) => bottom - (bytes / highest) * (bottom - MARGIN.top);
  const upright = (at, kind) => svg("line", { class: kind, x1: at, x2: at, y1: MARGIN.top - 4, y2: bottom });
  const outline = (value) => points.map((point) => `V${y(value(point)).toFixed(1)}H${x(point.end).toFixed(1)}`).join("");

  const parts = [];
  for (const bytes of multiples(2 ** Math.ceil(Math.log2(highest / 7)), 0, highest)) {
    parts.push(svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(bytes), y2: y(bytes) }));
    parts.push(svg("text", { x: MARGIN.left - 8, y: y(bytes) + 4, "text-anchor": "end" }, size(bytes, true)));
  }
  const [start, end] = [from * timeline.step, to * timeline.step];
  for (const position of multiples(roundStep(((end - start) * 90) / width), start, end)) {
    const at = x(position / timeline.step);
    const anchor = at > right - 30 ? "end" : "middle";
    parts.push(svg("line", { class: "grid", x1: at, x2: at, y1: bottom, y2: bottom + 5 }));
    parts.push(svg("text", { x: at, y: bottom + 18, "text-anchor": anchor }, positionLabel(position, end)));
  }

  // Each area reaches the axis, and the lower bands are painted over it.
  const bands = [...points[0].bands.keys()];
  for (const band of [...bands].reverse()) {
    const top = (point) => point.bands.slice(0, band + 1).reduce((sum, bytes) => sum + bytes);
    parts.push(svg("path", { class: `area band${band}`, d: `M${MARGIN.left},${bottom}${outline(top)}V${bottom}Z` }));
  }
  const curves = [["reserved", "reserved in this replay"], ["recorded", "reserved as recorded"]].filter(
    ([kind]) => timeline[kind].length > 0,
  );
  for (const [kind] of curves) {
    const path = `M${MARGIN.left},${y(points[0][kind])}${outline((point) => point[kind])}`;
    parts.push(svg("path", { class: `curve ${kind}`, d: path }));
  }
  if (from <= timeline.peak_column && timeline.peak_column < to) {
    const at = x(timeline.peak_column + 0.5);
    const label = svg("text", { x: Math.min(at, right - 8), y: MARGIN.top - 7, "text-anchor": "middle" }, "peak");
    // Behind the areas, where it cannot hide a narrow peak.
    parts.unshift(upright(at, "marker"), label);
  }
  if (timeline.teardown_column !== null && timeline.teardown_column < to) {
    const left = x(Math.max(from, timeline.teardown_column));
    parts.push(svg("rect", { class: "teardown", x: left, width: right - left, y: MARGIN.top, height: bottom - MARGIN.top }));
  }
  const isInView = (column) => from <= column && column < to;
  const picked = columnOf(view.named ?? bySite.moments[view.moment]);
  for (const at of new Set(timeline.failure_columns.filter(isInView).map((column) => Math.round(x(column + 0.5))))) {
    parts.push(svg("path", { class: "failure", d: `M${at},${bottom}V${MARGIN.top + 4}l-5,-8h10l-5,8` }));
  }
  if (isInView(picked)) parts.push(svg("path", { class: "picked", d: `M${x(picked + 0.5)},${bottom - 10}l-6,10h12Z` }));
  const overlay = svg("g", {});
  chart.replaceChildren(...parts, overlay);

  const labels = () => [...bands.map(bandLabel), ...curves.map(([kind, name]) => [swatch(kind), name])];
  const marks = [
    ...(timeline.failure_columns.length > 0 ? [[swatch("failure"), "out of memory"]] : []),
    ...(timeline.teardown_column === null ? [] : [[swatch("teardown"), "teardown"]]),
  ];
  byId("legend").replaceChildren(...[...labels(), ...marks].map((label) => html("li", {}, ...label)));
  byId("unzoom").hidden = !view.zoom;

  const describe = (point) => {
    const values = [...point.bands, ...curves.map(([kind]) => point[kind])];
    const where = [view.axis === "by_event" ? "after event" : "time"];
    const position = point.first * timeline.step + (view.axis === "by_event" ? 1 : 0);
    const rows = labels().map((label, index) => [label, size(values[index])]);
    return [[where, positionLabel(position, end)], ["live", size(point.live)], ...rows];
  };
  const pick = (point) => pickMoment(point, Math.floor((MARK_PIXELS * (to - from)) / width));
  followPointer(chart, overlay, { points, x, bottom, upright, describe, pick });
}

/** Pointing shows the values, a click picks a moment, and dragging zooms in. */
function followPointer(chart, overlay, { points, x, bottom, upright, describe, pick }) {
  const offset = (pointer) => pointer.clientX - chart.getBoundingClientRect().left;
  const pointAt = (at) => points.find((point) => at < x(point.end)) ?? points.at(-1);
  let dragStart = null;
  const dragged = (at) => [pointAt(Math.min(dragStart, at)).first, pointAt(Math.max(dragStart, at)).end];

  chart.onpointerdown = (pointer) => {
    if (pointer.button !== 0) return;
    dragStart = offset(pointer);
    chart.setPointerCapture(pointer.pointerId);
  };
  chart.onpointermove = (pointer) => {
    const point = pointAt(offset(pointer));
    overlay.replaceChildren(upright(x((point.first + point.end) / 2), "marker"));
    if (dragStart !== null) {
      const [left, right] = dragged(offset(pointer)).map(x);
      const shape = { x: left, width: right - left, y: MARGIN.top, height: bottom - MARGIN.top };
      overlay.append(svg("rect", { class: "selection", ...shape }));
    }
    showTip(pointer, describe(point));
  };
  chart.onpointerup = (pointer) => {
    if (dragStart !== null && Math.abs(offset(pointer) - dragStart) >= LEAST_DRAG_PIXELS) {
      view.zoom = dragged(offset(pointer));
      drawTimeline();
    } else if (dragStart !== null) {
      pick(pointAt(dragStart));
    }
    dragStart = null;
  };
  chart.onpointerleave = chart.onpointercancel = () => {
    dragStart = null;
    overlay.replaceChildren();
    hideTip();
  };
}

