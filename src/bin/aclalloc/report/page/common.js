"use strict";
// Text from the trace enters the document only through append() and textContent, never as markup.

const report = JSON.parse(document.getElementById("data").textContent);
const [STREAM, TAG] = [0, 1];
const GROUPINGS = ["Stream", "Tag"];

/**
 * What the reader has chosen. `zoom` is a range of the timeline's columns, or null. `moment` is a place in the list of
 * moments, which `named` may stand for, and `focus` is a call of the flame graph.
 */
const view = { grouping: STREAM, axis: "by_event", zoom: null, moment: 0, named: undefined, focus: 0 };

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (name, attributes, ...children) => filled(document.createElement(name), attributes, children);
const svg = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const place = (line) => (line === 0 ? "before the history" : `${report.is_snapshot ? "entry" : "line"} ${line}`);

/** `isRound` drops the zeros after the point. */
function size(bytes, isRound = false) {
  let power = 0;
  while (bytes >= 1024 ** (power + 1) && power < 6) power++;
  const number = (bytes / 1024 ** power).toFixed(power ? 2 : 0);
  return `${isRound ? Number(number) : number} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

const swatch = (kind) => html("span", { class: `swatch ${kind}` });
const usedGroups = (grouping) => report.groups[grouping].filter((group) => group.allocations > 0);
const nameOf = (group) => (group.name ? html("bdi", {}, group.name) : html("i", {}, "no tag"));
const hasTags = usedGroups(TAG).some((group) => group.name);

function bandLabel(band) {
  const members = usedGroups(view.grouping).filter((group) => group.band === band);
  if (members.length > 1) return [swatch(`band${band}`), `${count(members.length)} others`];
  return [swatch(`band${band}`), view.grouping === STREAM ? "stream " : "", nameOf(members[0])];
}

/** Each row is a label and a value, and each of those is a node, a string or a list of them. */
function showTip(pointer, rows) {
  const tip = byId("tip");
  const cell = (content, kind) => html("td", { class: kind }, ...[content].flat());
  const lines = rows.map(([label, value]) => html("tr", {}, cell(label, "text"), cell(value, "")));
  tip.replaceChildren(html("table", {}, ...lines));
  Object.assign(tip.style, { left: 0, top: 0 });
  tip.hidden = false;
  const beside = (at, length, room) => `${Math.max(0, at + 14 + length < room ? at + 14 : at - 14 - length)}px`;
  const { offsetWidth, offsetHeight } = tip;
  tip.style.left = beside(pointer.clientX, offsetWidth, document.documentElement.clientWidth);
  tip.style.top = beside(pointer.clientY, offsetHeight, document.documentElement.clientHeight);
}

function hideTip() {
  byId("tip").hidden = true;
}

