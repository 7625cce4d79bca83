// Purges and redrives. A job on dead letters takes only those that its dialog counted, whatever dies meanwhile.

import { call } from "./api.js";
import { ask, closeButton, field, sheet } from "./dialog.js";
import { h } from "./dom.js";
import { counted, sentence } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { answer, button, said, staleMark } from "./parts.js";
import { whyDenied } from "./session.js";
import { queueTarget } from "./targets.js";

function waitingIn({ ready, delayed, behind_key }) {
  return ready + delayed + behind_key;
}

export function purgeQueueButton(queue) {
  const denied = whyDenied(queueTarget(queue.name)) ?? (waitingIn(queue) === 0 && "No message is waiting");
  return button("Purge", () => askToPurgeQueue(queue.name), { denied, of: `queue ${queue.name}` });
}

function askToPurgeQueue(queue) {
  ask(() => {
    const reading = read("GetQueue", { queue });
    const tally = (value) =>
      h("p", "Waiting now: ", h("strong", counted(waitingIn(value.queue), "message")), ". ", staleMark(reading));
    return {
      title: `Purge queue ${queue}`,
      body: [
        h("p", "This deletes, for good, every message that is ready, delayed or behind a key when you confirm."),
        answer(reading, tally),
        h("p.faint", "Messages in flight and dead letters stay."),
      ],
      verb: "Purge all that wait",
      isDangerous: true,
      run: (change) => start(change, { queue, kind: "purge" }, "purged", "message"),
    };
  });
}

/** `pick` is `{ count, filter, label }`, and perhaps the `error` that they share. `asOf` is when they were counted. */
export function deadLetterButtons(queue, pick, asOf) {
  const options = { denied: whyDenied(queueTarget(queue)), of: pick.label };
  const extent = Object.keys(pick.filter).length === 0 ? " all" : "";
  const request = { queue, filter: { ...pick.filter, limit: pick.count, until_unix_ms: asOf } };
  return [
    button(`Redrive${extent}`, () => askToRedrive(request, pick), options),
    button(`Purge${extent}`, () => askToPurgeDead(request, pick), options),
  ];
}

function summary(verb, { queue }, { count, filter, error }, ending) {
  const letters = filter.id ? `dead letter ${filter.id}` : counted(count, "dead letter");
  return [h("p", `This ${verb} `, h("strong", letters), ` of ${queue}${ending}`), error && h("pre", said(error))];
}

function askToRedrive(request, pick) {
  ask(({ rate }) => ({
    title: "Redrive dead letters",
    body: [
      summary("makes", request, pick, " ready again, with attempts and TTL reset."),
      pick.count > 1 &&
        field("Messages a second", { name: "rate", type: "number", min: 1, max: 1e6, placeholder: "no limit" }),
    ],
    verb: `Redrive ${counted(pick.count, "message")}`,
    run: (change) => {
      const pace = rate ? { count: Number(rate), per_ms: 1000 } : undefined;
      return start(change, { ...request, kind: "redrive", rate: pace }, "redrove", "dead letter");
    },
  }));
}

function askToPurgeDead(request, pick) {
  ask(() => ({
    title: "Purge dead letters",
    body: [summary("deletes", request, pick, ", for good."), h("p.faint", "Any that die from now on stay.")],
    verb: `Purge ${counted(pick.count, "message")}`,
    isDangerous: true,
    run: (change) => start(change, { ...request, kind: "purge_dead" }, "purged", "dead letter"),
  }));
}

/** Returns a notice if the job ends at once, or else a view of its progress. */
async function start(change, request, did, noun) {
  const { job_id } = await change("StartJob", request);
  const tally = ({ messages }) => `${did} ${counted(messages, noun)}`;
  // It has started, so a failure here must not invite a second try.
  let progress = await call("WaitJob", { job_id }).catch(() => null);
  if (progress?.finished) return sentence(tally(progress));
  const title = `${request.kind === "redrive" ? "Redrive" : "Purge"} in ${request.queue}`;
  return () => {
    // The cluster forgets a job a minute after its end, so that answer is kept.
    const reading = progress?.finished ? { value: progress } : read("WaitJob", { job_id });
    progress = reading.value;
    const line = (value) =>
      value.finished
        ? status("good", "Finished. ", sentence(tally(value)))
        : status("waiting", sentence(`${tally(value)} so far`), " It goes on if you close this.");
    return sheet(title, [h("div", { role: "status" }, answer(reading, line)), staleMark(reading)], closeButton());
  };
}
