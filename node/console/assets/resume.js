// Releasing holds: resuming after a pause, and opening a start latch.

import { ask, closeButton, sheet } from "./dialog.js";
import { h } from "./dom.js";
import { counted, sentence } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { ago, answer, button, said } from "./parts.js";
import { myName, owner, whyDenied } from "./session.js";
import { describe, isStartHold } from "./targets.js";

export function resumeButton(target) {
  return button("Resume", () => askToResume(target), { denied: whyDenied(target), of: describe(target) });
}

/** The buttons for whichever kinds of hold a latch has. */
export function releaseButtons(latch) {
  const { target, holds } = latch;
  return [
    holds.some((hold) => isStartHold(latch, hold)) &&
      button("Open", () => askToOpen(target), { denied: whyDenied(target), of: describe(target) }),
    holds.some((hold) => !isStartHold(latch, hold)) && resumeButton(target),
  ];
}

function holdLine({ name, owner: by, reason, since_unix_ms }) {
  return h(
    "span.hold",
    h("strong", name),
    reason && [" ", said(reason)],
    h("small", "Taken by ", said(by), ", ", ago(since_unix_ms)),
  );
}

function names(holds) {
  return holds.map((hold) => hold.name).join(", ");
}

function forecast(left) {
  if (left.length === 0) return h("p", status("moving", "The latch will open."));
  return h("p", status("held", `It will stay closed by ${names(left)}.`));
}

/** A hold that is released and taken again is another hold, which nobody has ticked. */
function choiceName({ name, since_unix_ms }) {
  return `${since_unix_ms} ${name}`;
}

function askToResume(target) {
  const mine = myName();
  const form = (values) => {
    const reading = read("GetLatch", { target });
    const holds = reading.value?.latch.holds ?? [];
    const chosen = holds.filter((hold) => (values ? values[choiceName(hold)] : hold.name === mine));
    const others = chosen.filter((hold) => hold.name !== mine);
    const choices = holds.map((hold) =>
      h(
        "label.choice",
        { key: choiceName(hold) },
        h("input", { type: "checkbox", name: choiceName(hold), checked: chosen.includes(hold) }),
        holdLine(hold),
        hold.name === mine && h("span.tag", "yours"),
      ),
    );
    const body = () => [
      h("fieldset", h("legend", "Holds to release"), choices),
      others.length > 0 &&
        h(
          "p.notice.warning",
          status("warning", `Not yours: ${names(others)}. Its owner may be counting on the pause.`),
        ),
      forecast(holds.filter((hold) => !chosen.includes(hold))),
    ];
    return {
      title: `Resume ${describe(target)}`,
      body: answer(reading, () => (holds.length > 0 ? body() : h("p", "It has no holds now."))),
      verb: others.length > 0 ? "Release anyway" : "Resume",
      isDangerous: others.length > 0,
      run: async (change) => {
        if (chosen.length === 0) throw new Error("choose a hold to release");
        const request = { targets: [target], holds: chosen.map((hold) => hold.name), owner: owner() };
        return outcome((await change("Resume", request)).latches[0]);
      },
    };
  };
  ask(form, null);
}

function askToOpen(target) {
  const body = ({ latch }) => {
    const released = latch.holds.filter((hold) => isStartHold(latch, hold));
    const gated = counted(latch.subscriptions, "subscription");
    return [
      h("p", `This releases ${names(released) || "nothing"}. The latch gates ${gated}.`),
      forecast(latch.holds.filter((hold) => !released.includes(hold))),
    ];
  };
  ask(() => ({
    title: `Open ${describe(target)}`,
    body: answer(read("GetLatch", { target }), body),
    verb: "Open",
    run: async (change) => outcome((await change("OpenLatch", { target, owner: owner() })).latch),
  }));
}

function outcome({ target, open, holds }) {
  if (open) return sentence(`${describe(target)} is open`);
  const body = [
    h("p", "Your change was made. These holds remain:"),
    h(
      "ul.holds",
      holds.map((hold) => h("li", holdLine(hold))),
    ),
  ];
  return () => sheet(`Still closed: ${describe(target)}`, body, closeButton());
}
