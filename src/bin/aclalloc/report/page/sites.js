const bySite = report.by_site;
const MOST_SITE_ROWS = 200;
const SPARK = { width: 120, height: 18 };

/** `frame` is a place in the list of frames. The folder is set apart, since it is the least telling part. */
function siteName(frame) {
  const [name, file, line] = bySite.frames[frame];
  const folder = file.slice(0, Math.max(file.lastIndexOf("/"), file.lastIndexOf("\\")) + 1);
  const path = html("bdi", {}, html("span", { class: "folder" }, folder), file.slice(folder.length));
  if (line > 0) return [path, `:${line} in `, html("bdi", {}, name)];
  return [html("bdi", {}, name), ...(file ? [" in ", path] : [])];
}

/** Calls `visit` with each moment's place and each row's bytes and blocks, until it returns true. */
function sweep(visit) {
  const held = bySite.rows.map(() => ({ bytes: 0, blocks: 0 }));
  bySite.moments.some(({ rows }, moment) => {
    for (let at = 0; at < rows.length; at += 3) held[rows[at]] = { bytes: rows[at + 1], blocks: rows[at + 2] };
    return visit(moment, held);
  });
  return held;
}

const heldAt = (moment) => sweep((each) => each === moment);
const momentOf = (named) => bySite.moments.findIndex((moment) => moment.events === named.events);
const namedMoment = (name) => bySite.named.find((named) => named.name === name);

function sitesOf(held) {
  const sites = new Map();
  held.forEach(({ bytes, blocks }, row) => {
    const frame = bySite.rows[row][1];
    const site = sites.get(frame) ?? { frame, bytes: 0, blocks: 0 };
    if (blocks > 0) sites.set(frame, { frame, bytes: site.bytes + bytes, blocks: site.blocks + blocks });
  });
  return [...sites.values()].sort((first, second) => second.bytes - first.bytes);
}

const total = (items, field) => items.reduce((sum, item) => sum + item[field], 0);

function momentTitle({ name, events }) {
  if (name === "peak") return "The peak";
  if (name === "end") return report.teardown_events > 0 ? "The end, before teardown" : "The end";
  return name.startsWith("failure:") ? `Failure ${name.slice("failure:".length)}` : `After event ${count(events)}`;
}

function describeFailure({ bytes, site }) {
  return [site === null ? "The program" : html("bdi", {}, site), ` asked for ${size(bytes)} and did not get it.`];
}

/** Shows a moment by its place. `name` is that of a named one. */
function showMoment(moment, name = "") {
  Object.assign(view, { moment, named: namedMoment(name), focus: 0 });
  byId("moment").value = name;
  byId("moment-slider").value = moment;
  drawSites();
  drawTimeline();
}

function drawSites() {
  const held = heldAt(view.moment);
  const sites = sitesOf(held);
  const live = total(sites, "bytes");
  const { events, time } = view.named ?? bySite.moments[view.moment];
  const failure = view.named?.failure;
  const isUnseen = failure?.is_seen === false && events < report.events;
  byId("moment-caption").replaceChildren(
    ...(failure ? [...describeFailure(failure), " "] : []),
    isUnseen ? "The file does not reach back so far, so these are its earliest blocks: " : "",
    `${size(live)} in ${plural(total(sites, "blocks"), "block")} after event ${count(events)}`,
    time ? `, ${(time / 1e6).toFixed(3)} s into the run.` : ".",
  );

  const rest = sites.splice(MOST_SITE_ROWS);
  if (rest.length > 0) sites.push({ others: rest.length, bytes: total(rest, "bytes"), blocks: total(rest, "blocks") });
  const grows = (site) => bySite.growing.some((growing) => growing.site === site.frame);
  const name = (site) => [
    ...(site.others ? [plural(site.others, "more site")] : siteName(site.frame)),
    ...(grows(site) ? [" ", html("span", { class: "badge" }, "kept growing")] : []),
  ];
  const columns = [
    ["Site", name, "text site"],
    ["Live", (site) => size(site.bytes)],
    ["Share", (site) => `${((100 * site.bytes) / live).toFixed(1)}%`],
    ["Blocks", (site) => count(site.blocks), "wide-only"],
  ];
  drawTable("sites", columns, sites);
  drawFlameGraph(held);
}

/** Each growing site's bytes up to teardown, as a small line. */
function sparkLines() {
  const places = new Map(bySite.growing.map(({ site }, place) => [site, place]));
  const rows = [...bySite.rows.entries()].filter(([, [, site]]) => places.has(site));
  const series = bySite.growing.map(() => bySite.moments.map(() => 0));
  sweep((moment, held) => rows.forEach(([row, [, site]]) => (series[places.get(site)][moment] += held[row].bytes)));
  const end = report.events - report.teardown_events;
  return series.map((all) => {
    const values = all.filter((_, moment) => bySite.moments[moment].events <= end);
    const highest = Math.max(1, ...values);
    const point = (bytes, moment) =>
      `${((SPARK.width * bySite.moments[moment].events) / end).toFixed(1)},` +
      (1 + (SPARK.height - 2) * (1 - bytes / highest)).toFixed(1);
    return svg("svg", { class: "spark", ...SPARK }, svg("polyline", { points: values.map(point).join(" ") }));
  });
}

function drawGrowth() {
  const { growing, growing_count } = bySite;
  byId("growing").hidden = growing.length === 0;
  byId("growing-caption").textContent =
    growing.length === 0
      ? "None, so this does not look like a leak."
      : "These went on gaining memory and did not give it back. A leak does that, and so does a first pass or a cache that fills." +
        (growing_count > growing.length ? ` The largest ${growing.length} of ${count(growing_count)} are listed.` : "");
  const lines = sparkLines();
  const ifSeen = (text) => (site) => (site.rises > 0 ? text(site) : "?");
  const columns = [
    ["Site", (site) => siteName(site.site), "text site"],
    ["Over the run", (site) => lines[growing.indexOf(site)], "wide-only"],
    ["From", ifSeen((site) => size(site.from))],
    ["To", (site) => size(site.to)],
    ["Steps", ifSeen((site) => count(site.rises)), "wide-only"],
  ];
  drawTable("growing", columns, growing);
}

/** The answer in a sentence or two, above everything else. */
function drawVerdict() {
  const failed = bySite.named.findLast((named) => named.failure);
  const [grown] = bySite.growing;
  const sentences = [];
  if (failed) {
    const times = bySite.failure_count > 1 ? `, ${count(bySite.failure_count)} times. Last:` : ":";
    sentences.push([html("strong", {}, `Out of memory${times} `), ...describeFailure(failed.failure)]);
  }
  if (grown) sentences.push([html("strong", {}, "Kept growing: "), ...siteName(grown.site), `, to ${size(grown.to)}.`]);
  byId("verdict").replaceChildren(...sentences.map((sentence) => html("p", {}, ...sentence)));
}

function offerMoments() {
  const options = bySite.named.map((named) => html("option", { value: named.name }, momentTitle(named)));
  byId("moment").append(...options, html("option", { value: "", hidden: "" }, "A picked moment"));
  byId("moment").onchange = ({ target }) => showMoment(momentOf(namedMoment(target.value)), target.value);
  byId("moment-slider").max = bySite.moments.length - 1;
  byId("moment-slider").oninput = ({ target }) => showMoment(Number(target.value));
  byId("no-stacks").hidden = bySite.has_stacks;
  showMoment(momentOf(namedMoment(bySite.opening)), bySite.opening);
}

/** The column of the chart that a moment lies in. */
function columnOf({ events, time }) {
  const timeline = report[view.axis];
  const position = view.axis === "by_event" ? Math.max(0, events - 1) : (time ?? 0);
  return Math.min(Math.floor(position / timeline.step), timeline.reserved.length - 1);
}

/** Shows a failure within `reach` columns of a point of the chart, or else the point's own moment. */
function pickMoment({ first, end }, reach) {
  const distance = (moment) => Math.max(0, first - columnOf(moment), columnOf(moment) - (end - 1));
  const nearest = (moments) => moments.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  const failures = bySite.named.filter((named) => named.failure && distance(named) <= reach);
  if (failures.length > 0) return showMoment(momentOf(nearest(failures)), nearest(failures).name);

  // As the chart does: the fullest moment within the point or, if no event is, the last before it.
  let [picked, most] = [0, -1];
  sweep((moment, held) => {
    const column = columnOf(bySite.moments[moment]);
    const live = column >= first && column < end ? total(held, "bytes") : -1;
    if (column < first || live > most) [picked, most] = [moment, live];
    return column >= end;
  });
  showMoment(picked);
}

