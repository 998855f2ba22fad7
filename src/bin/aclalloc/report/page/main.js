function drawHeading() {
  const name = report.trace === "-" ? "Standard input" : report.trace;
  document.title = `${name}: memory report`;
  byId("name").textContent = name;
  byId("setting").textContent =
    `Replayed once by aclalloc ${report.version} on the ${report.backend} back end` +
    (report.config ? `, with ${report.config}.` : ".") +
    (report.backend === "host" ? " Its reserved bytes are not GPU figures." : "");
  byId("notes").append(...report.notes.map((note) => html("li", {}, `Note: ${note}.`)));
}

function drawFigures() {
  const waste = (percent) => (percent === null ? "" : `${percent.toFixed(1)}% above peak live`);
  const recorded = report.recorded_peak_reserved;
  const tags = usedGroups(TAG).filter((group) => group.name).length;
  const figures = [
    ["Peak live", size(report.peak_live), `after event ${count(report.peak_event + 1)}`],
    ["Peak reserved", size(report.peak_reserved), waste(report.waste_percent)],
    ...(recorded === null ? [] : [["Reserved as recorded", size(recorded), waste(report.recorded_waste_percent)]]),
    [NEVER_FREED, size(report.never_freed.bytes), plural(report.never_freed.blocks, "block")],
    ["Events", count(report.events), plural(usedGroups(STREAM).length, "stream") + (tags ? `, ${plural(tags, "tag")}` : "")],
  ];
  for (const [label, figure, aside] of figures) {
    const values = [html("dd", { class: "figure" }, figure), html("dd", { class: "aside" }, aside)];
    byId("figures").append(html("div", {}, html("dt", {}, label), ...values));
  }
}

function drawCharts() {
  drawTimeline();
  drawAddressMap();
}

/** Shows a choice if there is one to make. A browser may have kept the inputs' state over a reload. */
function offer(id, isOpen, value, choose) {
  byId(id).hidden = !isOpen;
  byId(id).querySelector(`[value="${value}"]`).checked = true;
  byId(id).onchange = (change) => choose(change.target.value);
}

function unzoom() {
  view.zoom = null;
  drawTimeline();
}

if (hasTags) view.grouping = TAG;
offer("grouping", hasTags, view.grouping, (value) => {
  view.grouping = Number(value);
  drawCharts();
  drawGroups();
});
offer("axis", report.by_time !== null, view.axis, (value) => {
  view.axis = value;
  unzoom();
});
byId("unzoom").onclick = unzoom;
window.onresize = drawCharts;

// The charts come last, when it is settled whether a scroll bar takes some of their width.
for (const draw of [drawHeading, drawVerdict, drawFigures, drawGrowth, drawSizes, drawGroups, drawNeverFreed]) draw();
offerMoments();
drawCharts();
