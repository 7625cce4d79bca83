// The one modal dialog, and the forms in it that ask before anything changes.

import { changer } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { status } from "./icons.js";
import { drawNow, refresh } from "./live.js";
import { button } from "./parts.js";
import { now } from "./session.js";
import { toast } from "./toast.js";

const element = document.querySelector("dialog");

let shown = null;
let showings = 0;

element.addEventListener("close", () => {
  if (element.open) return;
  shown = null;
  drawNow();
  // The button that opened it may have gone, with the hold that it released.
  if (document.activeElement === document.body) document.querySelector("h1")?.focus({ preventScroll: true });
});

// The Enter that opened a dialog must not confirm it too, by being held down.
element.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
});

export function drawDialog() {
  patch(element, shown && h("div", { key: showings }, shown()));
}

/** Shows a view, which is drawn afresh with the page and may `read` as any other does. */
function show(view) {
  shown = view;
  showings += 1;
  drawNow();
  if (!element.open) element.showModal();
  (element.querySelector("[autofocus]") ?? element.querySelector("[type=submit]")).focus();
}

export function closeDialog() {
  element.close();
}

export function sheet(title, body, ...buttons) {
  return [h("h2", { id: "dialog-title" }, title), h("div.body", body), h("footer", buttons)];
}

export function closeButton() {
  return button("Close", closeDialog, { autofocus: true });
}

export function field(label, props, hint) {
  const id = `field-${props.name}`;
  return h(
    "div.field",
    { key: props.name },
    h("label", { for: id }, label),
    props.options
      ? h("select", { id, ...props, options: null }, props.options)
      : h("input", {
          id,
          autocomplete: "off",
          spellcheck: "false",
          "aria-describedby": hint && `${id}-hint`,
          ...props,
        }),
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

/**
 * Shows a form. `describe(values)` gives its `title`, `body` and `verb`, and `run(change)`, which returns a notice, or
 * the view to show next, or throws what is wrong. It may add `isDangerous`, and `other`, a second `{ verb, run }`.
 */
export function ask(describe, values = {}) {
  const change = changer(now);
  let problem = null;
  let isBusy = false;

  async function perform(run) {
    if (isBusy) return;
    [isBusy, problem] = [true, null];
    drawNow();
    try {
      const outcome = await run(change);
      if (typeof outcome === "string") {
        if (shown === view) closeDialog();
        toast(outcome);
      } else if (shown === view || shown === null) {
        show(outcome);
      }
    } catch (error) {
      problem = sentence(error.message);
      if (error.isOutage) problem += " The change may have been made all the same. It is safe to try again.";
      if (shown !== view) toast(problem);
    }
    isBusy = false;
    refresh();
  }

  function view() {
    const { title, body, verb, run, isDangerous, other } = describe(values);
    const oninput = ({ currentTarget }) => {
      [values, problem] = [Object.fromEntries(new FormData(currentTarget)), null];
      drawNow();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      perform(run);
    };
    return h(
      "form",
      { oninput, onsubmit, "aria-busy": String(isBusy) },
      sheet(
        title,
        [body, h("div", { role: "alert" }, problem && h("p.notice.critical", status("critical", problem)))],
        other && button(other.verb, () => perform(other.run), { tone: "apart" }),
        // A stray Enter then destroys nothing.
        button("Cancel", closeDialog, { autofocus: isDangerous }),
        h("button", { type: "submit", class: isDangerous ? "danger" : "primary" }, verb),
      ),
    );
  }

  show(view);
}
