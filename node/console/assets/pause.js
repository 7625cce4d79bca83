// Taking a hold, and watching what it drains.

import { ask, closeButton, field, sheet } from "./dialog.js";
import { h } from "./dom.js";
import { drainReport } from "./drain.js";
import { parseDuration } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { button, said } from "./parts.js";
import { resumeButton } from "./resume.js";
import { myName, rememberName, whyDenied, whyUnseen } from "./session.js";
import { CLUSTER, describe, KINDS } from "./targets.js";

const STOPS = {
  queue: "Every handler of the queue stops.",
  consumer: "This kind of handler stops, in every worker.",
  worker: "Every handler in this worker stops.",
  latch: "Every handler that declares this latch stops.",
  cluster: "Every handler in the cluster stops.",
};

/** With no target, the dialog asks for one. */
export function pauseButton(target, tone) {
  const options = { denied: whyDenied(target), of: target && describe(target), tone };
  return button(target ? "Pause" : "Pause…", () => askToPause(target), options);
}

function askToPause(given) {
  const known = myName();
  const form = ({ kind, name = "", reason, hold, lasts }) => {
    const target = given ?? (kind === "cluster" ? CLUSTER : { kind, name: name.trim() });
    return {
      title: given ? `Pause ${describe(given)}` : "Pause",
      body: [
        !given && targetFields(kind),
        h("p", STOPS[target.kind], " Running messages finish first, and publishing goes on."),
        field("Reason", { name: "reason", required: true, maxlength: 512, autofocus: Boolean(given) }),
        h(
          "div.fields",
          field(
            "Your name",
            { name: "hold", required: true, maxlength: 64, value: known },
            "The hold is named after you.",
          ),
          field("Resume after", { name: "lasts", placeholder: "never" }, "Optional: 90s, 10m, 2h."),
        ),
        (target.name || target.kind === "cluster") && replacementWarning(target, hold.trim()),
      ],
      verb: "Pause",
      run: (change) => pause(change, target, hold.trim(), reason, lasts.trim()),
    };
  };
  ask(form, { kind: "queue", reason: "", hold: known, lasts: "" });
}

function targetFields(chosen) {
  const kinds = Object.entries(KINDS).filter(([kind]) => kind === "queue" || kind === "latch" || !whyUnseen(CLUSTER));
  const options = kinds.map(([kind, label]) => h("option", { value: kind }, label));
  return h(
    "div.fields",
    field("What", { name: "kind", options, autofocus: true }),
    chosen !== "cluster" && field("Name", { name: "name", required: true, maxlength: 128 }),
  );
}

function replacementWarning(target, name) {
  const hold = read("GetLatch", { target }).value?.latch.holds.find((each) => each.name === name);
  const words = hold && [`There is a hold called ${name} already (`, said(hold.reason || "no reason"), ")."];
  return hold && h("p.notice.warning", status("warning", words, " Pausing replaces its reason and its timer."));
}

async function pause(change, target, hold, reason, lasts) {
  const for_ms = lasts ? parseDuration(lasts) : undefined;
  if (lasts && !for_ms) throw new Error("give the time as 90s, 10m or 2h, or leave it empty");
  const { revision } = await change("Pause", { targets: [target], hold, owner: hold, reason, for_ms, no_wait: true });
  rememberName(hold);
  return () => {
    const reading = read("Drain", { targets: [target], hold, revision });
    const isHeld = reading.value?.drain.state !== "hold_lost";
    const body = [drainReport(reading), isHeld && h("p.faint", `The hold ${hold} stays when you close this.`)];
    return sheet(`Pause of ${describe(target)}`, body, isHeld && resumeButton(target), closeButton());
  };
}
