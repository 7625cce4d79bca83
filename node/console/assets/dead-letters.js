// One queue's dead letters: their groups by error, and the letters of a group with their bodies.

import { h } from "./dom.js";
import { bytes, count, counted } from "./format.js";
import { status } from "./icons.js";
import { deadLetterButtons } from "./jobs.js";
import { read } from "./live.js";
import { ago, button, copyButton, empty, heading, more, panel, said, spoken, table } from "./parts.js";
import { currentRoute, href, hrefWith } from "./route.js";
import { now } from "./session.js";

const GROUPS_SHOWN = 50;
const LETTERS = 10;
const REASONS = { exhausted: "Exhausted", rejected: "Rejected", expired: "Expired", worker_lost: "Worker lost" };

// The summary's last resort. It is no error's own text, so nothing can be picked by it.
const OTHER_ERRORS = "(other errors)";

export function deadLettersView(queue) {
  const summary = read("SummarizeDead", { queue });
  const groups = summary.value?.groups ?? [];
  const total = groups.reduce((sum, group) => sum + group.count, 0);
  // When the summary was asked for, since a later death may not be in it.
  const countedAt = Math.floor(now() - summary.age - summary.tookMs);
  const all = total > 0 && deadLetterButtons(queue, { count: total, filter: {}, label: "dead letters" }, countedAt);
  const render = () =>
    total > 0 ? groupTable(queue, groups, countedAt) : empty(status("good", "This queue has no dead letters."));
  return [
    heading(`Dead letters of ${queue}`, summary.value && counted(total, "message"), all),
    panel("By error", summary, render, more("See the queue", href(["queues", queue]))),
    total > 0 && lettersPanel(queue),
  ];
}

function chosenGroup() {
  const { reason, error = "" } = currentRoute().query;
  return reason ? { reason, error } : null;
}

function groupTable(queue, groups, countedAt) {
  const columns = [
    { title: "Error", class: "prose" },
    { title: "Reason", class: "minor" },
    { title: "Messages", class: "number" },
    { title: spoken("Actions"), class: "buttons" },
  ];
  const chosen = chosenGroup();
  const rows = groups.slice(0, GROUPS_SHOWN).map(({ reason, error, count: size }) => {
    const isChosen = chosen?.reason === reason && chosen.error === error;
    const words = error ? h("code", said(error)) : "No error was recorded";
    const link = h("a", { href: hrefWith({ reason, error, after: null }), "aria-current": isChosen && "true" }, words);
    const pick = { count: size, filter: { reason, error }, error, label: `group ${error || reason}` };
    const [name, actions] = error === OTHER_ERRORS ? [error] : [link, deadLetterButtons(queue, pick, countedAt)];
    return {
      key: `${reason} ${error}`,
      class: isChosen && "chosen",
      cells: [name, REASONS[reason], count(size), actions],
    };
  });
  const hidden = groups.length - rows.length;
  return [table(columns, rows), hidden > 0 && h("footer", `And ${counted(hidden, "smaller group")}.`)];
}

function lettersPanel(queue) {
  const group = chosenGroup();
  const after_id = Number(currentRoute().query.after) || 0;
  const reading = read("DeadLetters", { queue, filter: { ...group, limit: LETTERS }, after_id });
  const turn = (after) => () => (location.hash = hrefWith({ after }));
  const render = ({ messages, next_after_id }) => [
    messages.length > 0
      ? h(
          "ul.letters",
          messages.map((message) => letter(queue, message)),
        )
      : empty("None is left here."),
    (after_id > 0 || next_after_id != null) &&
      h(
        "footer",
        button("First", turn(null), { denied: after_id === 0 && "This is the first page" }),
        button("Next", turn(next_after_id), { denied: next_after_id == null && "This is the last page" }),
      ),
  ];
  const aside = group && ["Of the chosen error", more("Show all", href(["dead", queue]))];
  return panel("Messages", reading, render, aside);
}

function letter(queue, message) {
  const { id, reason, attempts, losses, since_unix_ms, key, headers, error } = message;
  const tries = [counted(attempts, "failed attempt"), losses > 0 && `, lost ${counted(losses, "time")}`];
  const labels = [...(key ? [["Key", key]] : []), ...Object.entries(headers).sort()];
  return h(
    "li",
    { key: id },
    h(
      "header",
      h("h3", `Message ${id}`),
      h("span.faint", REASONS[reason], " ", ago(since_unix_ms), " · ", tries),
      h("div.actions", deadLetterButtons(queue, { count: 1, filter: { id }, error, label: `message ${id}` })),
    ),
    labels.length > 0 &&
      h(
        "dl.labels",
        labels.map(([name, value]) => h("div", h("dt", said(name)), h("dd", said(value)))),
      ),
    h("div.texts", body(message), error && block("Error", error, `the error of message ${id}`)),
  );
}

function body({ id, body: text, body_base64, body_bytes }) {
  const shownBytes = text == null ? atob(body_base64).length : new TextEncoder().encode(text).length;
  const size = shownBytes < body_bytes ? `the first ${bytes(shownBytes)} of ${bytes(body_bytes)}` : bytes(body_bytes);
  return block(`Body, ${size}${text == null ? ", in base64" : ""}`, text ?? body_base64, `the body of message ${id}`);
}

function block(title, text, of) {
  return h("figure", h("figcaption", title), h("pre", said(text)), copyButton(text, of));
}
