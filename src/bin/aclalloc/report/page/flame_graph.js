const FLAME_ROW = 21;
/** A call with less of the width than the first share is not drawn, and with less than the second, not opened. */
const [LEAST_DRAWN_SHARE, LEAST_OPENED_SHARE] = [0.002, 0.02];

/** Call 0 is the root, and a call comes after its caller. */
const callerOf = (call) => bySite.calls[call - 1][0];
const frameOf = (call) => bySite.calls[call - 1][1];

function callLabel(call) {
  if (call === 0) return "all live blocks";
  const [name, file, line] = bySite.frames[frameOf(call)];
  return line > 0 ? `${name} (${file.split(/[/\\]/).at(-1)}:${line})` : name;
}

/** Callers lie above what they call, and each is as wide as the bytes below it. `view.focus` fills the width. */
function drawFlameGraph(held) {
  const bytes = new Array(bySite.calls.length + 1).fill(0);
  const callees = bytes.map(() => []);
  held.forEach((each, row) => (bytes[bySite.rows[row][0]] += each.bytes));
  for (let call = bySite.calls.length; call > 0; call--) {
    bytes[callerOf(call)] += bytes[call];
    if (bytes[call] > 0) callees[callerOf(call)].push(call);
  }

  const bars = [];
  let rows = 0;
  const addBar = (call, depth, start, share) => {
    const kind = call === 0 ? "root" : bySite.frames[frameOf(call)][3] || !bySite.has_stacks ? "own" : "library";
    const style = `left: ${100 * start}%; width: ${100 * share}%; top: ${depth * FLAME_ROW}px`;
    const bar = html("button", { type: "button", class: kind, style }, callLabel(call));
    const live = ["live", `${size(bytes[call])}, ${((100 * bytes[call]) / bytes[0]).toFixed(1)}%`];
    bar.onpointermove = (pointer) => showTip(pointer, [[call ? siteName(frameOf(call)) : callLabel(0), ""], live]);
    bar.onpointerleave = hideTip;
    bar.onclick = () => {
      view.focus = call;
      hideTip();
      drawFlameGraph(held);
    };
    bars.push(bar);
    rows = Math.max(rows, depth + 1);
  };
  const addCallees = (caller, depth, start) => {
    for (const call of callees[caller].sort((first, second) => bytes[second] - bytes[first])) {
      const share = bytes[call] / bytes[view.focus];
      if (share < LEAST_DRAWN_SHARE) break;
      addBar(call, depth, start, share);
      if (share >= LEAST_OPENED_SHARE) addCallees(call, depth + 1, start);
      start += share;
    }
  };
  if (bytes[0] > 0) {
    const path = [view.focus];
    while (path[0] !== 0) path.unshift(callerOf(path[0]));
    path.forEach((call, depth) => addBar(call, depth, 0, 1));
    addCallees(view.focus, path.length, 0);
  }
  byId("flame").style.height = `${rows * FLAME_ROW}px`;
  byId("flame").replaceChildren(...bars);
}

