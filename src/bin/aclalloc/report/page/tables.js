/** Each column is a heading, a function from an item to its cell's content, and maybe a class. */
function drawTable(id, columns, items) {
  const row = (name, content) =>
    html("tr", {}, ...columns.map((column) => html(name, { class: column[2] ?? "" }, ...[content(column)].flat())));
  const rows = items.map((item) => row("td", ([, cell]) => cell(item)));
  byId(id).replaceChildren(html("thead", {}, row("th", ([heading]) => heading)), html("tbody", {}, ...rows));
}

/** A program frees even its leaks as it exits, so teardown does not count. */
const NEVER_FREED = report.teardown_events > 0 ? "Held until teardown" : "Never freed";

function drawSizes() {
  const bars = (field) => {
    const most = Math.max(...report.sizes.map((sizes) => sizes[field]));
    const width = (value) => (value > 0 ? `max(1px, ${(100 * value) / most}%)` : "0");
    return ["", (sizes) => html("div", { style: `width: ${width(sizes[field])}` }), "bar"];
  };
  const columns = [
    ["Up to", (sizes) => size(2 ** sizes.bits, true)],
    ["Allocations", (sizes) => count(sizes.allocations)],
    bars("allocations"),
    ["Bytes in all", (sizes) => size(sizes.bytes)],
    bars("bytes"),
  ];
  drawTable("sizes", columns, report.sizes);
}

function drawGroups() {
  byId("groups-heading").textContent = `${GROUPINGS[view.grouping]}s`;
  const columns = [
    [GROUPINGS[view.grouping], (group) => [swatch(`band${group.band}`), nameOf(group)], "text"],
    ["Allocations", (group) => count(group.allocations)],
    ["Own peak", (group) => size(group.peak)],
    ["At the peak", (group) => size(group.at_peak)],
    [NEVER_FREED, (group) => size(group.live)],
  ];
  drawTable("groups", columns, usedGroups(view.grouping).sort((first, second) => second.peak - first.peak));
}

function drawNeverFreed() {
  const { blocks, bytes, rows } = report.never_freed;
  const listed = rows.reduce((sum, row) => sum + row.blocks, 0);
  byId("never-freed-heading").textContent = NEVER_FREED;
  byId("never-freed").hidden = blocks === 0;
  byId("never-freed-caption").textContent =
    blocks === 0
      ? "The trace frees every block that it allocates."
      : `Live at the end of the work: ${plural(blocks, "block")}, ${size(bytes)}. Weights belong here, and so do leaks.` +
        (listed < blocks ? ` The largest rows are listed, which leaves out ${plural(blocks - listed, "block")}.` : "");
  const group = (grouping) => [GROUPINGS[grouping], (row) => nameOf(report.groups[grouping][row.groups[grouping]]), "text"];
  const columns = [
    ["Total", (row) => size(row.size * row.blocks)],
    ["Blocks", (row) => count(row.blocks)],
    ["Bytes each", (row) => count(row.size)],
    group(STREAM),
    ...(hasTags ? [group(TAG)] : []),
    ["First allocated", (row) => place(row.first_line), "text"],
    ["Last allocated", (row) => place(row.last_line), "text"],
  ];
  drawTable("never-freed", columns, rows);
}

