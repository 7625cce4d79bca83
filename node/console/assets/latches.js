// The list of latches, with their holds.

import { h } from "./dom.js";
import { age, count, moment } from "./format.js";
import { historyPanel } from "./history.js";
import { status } from "./icons.js";
import { filterBox, paged, readPage } from "./paging.js";
import { ago, empty, heading, more, NONE, panel, said, spoken, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { releaseButtons } from "./resume.js";
import { now } from "./session.js";
import { describe, latchHref, latchLink } from "./targets.js";

const HOLDS_SHOWN = 3;

const LATCH = { title: "Latch", class: "subject" };
const ACTIONS = { title: spoken("Actions"), class: "buttons" };

export const HOLD_COLUMNS = [
  { title: "Hold", class: "minor" },
  { title: "Taken by", class: "person minor" },
  { title: "Reason", class: "prose" },
  { title: "Since", class: "number wide minor" },
  { title: "Time left", class: "number minor" },
];

export function holdCells({ name, owner, reason, since_unix_ms, expires_unix_ms }) {
  const left = expires_unix_ms ? h("time", { title: moment(expires_unix_ms) }, age(expires_unix_ms - now())) : NONE;
  return [h("span.name", name), said(owner), reason ? said(reason) : NONE, ago(since_unix_ms), left];
}

export function latchState({ open }) {
  return open ? status("moving", "Open") : status("held", "Closed");
}

export function latchesView() {
  const reading = readPage("Latches");
  const none = empty("Nothing is paused, and there are no named latches.", "latchq latch create app-ready");
  return [
    heading("Latches", reading.value && `${count(reading.value.closed)} closed`),
    panel("Named and closed latches", reading, (page) => paged(page, latchTable, none), filterBox("Filter latches")),
    historyPanel(null),
  ];
}

/** A row for each of a latch's first holds. `cells(hold, latch)` is given the latch only for the first. */
function holdRows(latch, cells) {
  const key = describe(latch.target);
  const holds = latch.holds.length > 0 ? latch.holds.slice(0, HOLDS_SHOWN) : [null];
  // Keyed by place, so that the first row's buttons outlast a change of holds.
  return holds.map((hold, place) => ({
    key: `${key} ${place}`,
    class: place > 0 && "continued",
    cells: cells(hold, place === 0),
  }));
}

function rest({ target, holds }) {
  return holds.length > HOLDS_SHOWN && h("small", more(`${count(holds.length)} holds in all`, latchHref(target)));
}

function latchTable(latches) {
  const rows = latches.flatMap((latch) =>
    holdRows(latch, (hold, isFirst) => [
      isFirst && [latchLink(latch.target), rest(latch)],
      isFirst && latchState(latch),
      ...(hold ? holdCells(hold) : HOLD_COLUMNS.map(() => null)),
      isFirst && (latch.open ? pauseButton(latch.target) : releaseButtons(latch)),
    ]),
  );
  return table([LATCH, { title: "State", class: "minor" }, ...HOLD_COLUMNS, ACTIONS], rows);
}

/** For the overview. */
export function holdSummary(latches) {
  const rows = latches.flatMap((latch) =>
    holdRows(latch, (hold, isFirst) => {
      const [name, owner, reason, since, left] = holdCells(hold);
      const by = hold.name !== hold.owner && h("span.faint", " by ", owner);
      return [
        isFirst && [latchLink(latch.target), rest(latch)],
        h("span.name", name, by),
        reason,
        since,
        left,
        isFirst && releaseButtons(latch),
      ];
    }),
  );
  return table([{ title: "Latch" }, ...HOLD_COLUMNS.toSpliced(1, 1), ACTIONS], rows);
}
