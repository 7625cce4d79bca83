// One latch: its holds, how far they have drained it, and its history.

import { h } from "./dom.js";
import { drainReport } from "./drain.js";
import { counted } from "./format.js";
import { historyPanel } from "./history.js";
import { status } from "./icons.js";
import { HOLD_COLUMNS, holdCells, latchState } from "./latches.js";
import { read } from "./live.js";
import { empty, heading, more, panel, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { releaseButtons } from "./resume.js";
import { href } from "./route.js";
import { describe, titled } from "./targets.js";

export function latchView(target) {
  const reading = read("GetLatch", { target });
  const { latch, revision } = reading.value ?? {};
  const detail = latch && [latchState(latch), h("span", `Gates ${counted(latch.subscriptions, "subscription")}`)];
  const link = target.kind === "queue" && more("See the queue", href(["queues", target.name]));
  return [
    heading(titled(target), detail, latch && [releaseButtons(latch), pauseButton(target)]),
    panel("Holds", reading, () => holdTable(latch), link),
    latch?.parties.length > 0 && panel("Parties", reading, () => parties(latch)),
    latch && !latch.open && drainPanel(latch, revision),
    historyPanel(target),
  ];
}

function holdTable({ holds }) {
  const rows = holds.map((hold) => ({ key: hold.name, cells: holdCells(hold) }));
  // This is where a narrow screen finds what the lists leave out.
  const columns = HOLD_COLUMNS.map((column) => ({ ...column, class: column.class?.replace("minor", "") }));
  return rows.length > 0 ? table(columns, rows) : empty("None. The latch is open.");
}

function parties({ parties: names, holds }) {
  const isAwaited = (name) => holds.some((hold) => hold.name === name);
  const state = (name) =>
    isAwaited(name) ? status("waiting", `${name} is awaited`) : status("good", `${name} is through`);
  return h(
    "ul.parties",
    names.map((name) => h("li", { key: name }, state(name))),
  );
}

function drainPanel({ target, holds }, revision) {
  // The oldest hold has kept it closed for longest. Any revision since it was taken names its drain.
  const oldest = holds.reduce((a, b) => (b.since_unix_ms < a.since_unix_ms ? b : a));
  const series = `${describe(target)} ${oldest.name} ${oldest.since_unix_ms}`;
  const reading = read("Drain", { targets: [target], hold: oldest.name, revision }, series);
  return panel("Drain", reading, () => drainReport(reading));
}
