// The console's entry: picks the view for the URL and draws it inside the frame. See dom.js for how a view reaches the
// page, and live.js for how it gets its data.

import { deadLettersView } from "./dead-letters.js";
import { deadQueuesView } from "./dead-queues.js";
import { closeDialog, drawDialog } from "./dialog.js";
import { doctorView } from "./doctor.js";
import { h, patch } from "./dom.js";
import { banner, topBar } from "./frame.js";
import { latchView } from "./latch.js";
import { latchesView } from "./latches.js";
import { drawNow, start } from "./live.js";
import { overviewView } from "./overview.js";
import { empty, heading, more } from "./parts.js";
import { poolsView } from "./pools.js";
import { queueView } from "./queue.js";
import { queuesView } from "./queues.js";
import { currentRoute } from "./route.js";
import { mayRead, readSession } from "./session.js";
import { signInView } from "./sign-in.js";

const page = document.getElementById("page");

function routed([section, ...rest]) {
  switch (section) {
    case undefined:
      return overviewView();
    case "queues":
      return rest.length ? queueView(rest.join("/")) : queuesView();
    case "latches":
      return rest.length ? latchView({ kind: rest[0], name: rest.slice(1).join("/") }) : latchesView();
    case "pools":
      return poolsView();
    case "dead":
      return rest.length ? deadLettersView(rest.join("/")) : deadQueuesView();
    case "doctor":
      return doctorView();
    default:
      return [heading("No such page"), empty(more("Go to the overview", "#/"))];
  }
}

function content(session, path) {
  if (session.error?.status === 401) return signInView(session.error);
  if (!session.value) return !session.error && empty("Loading…");
  if (mayRead()) return routed(path);
  const advice = "Sign out, and sign in with one that has the role read-only or operate.";
  return [
    heading("This token cannot read"),
    empty(advice, "latchq credentials token credentials NAME --role read-only"),
  ];
}

function draw() {
  const session = readSession();
  const { path } = currentRoute();
  const hadSignIn = Boolean(page.querySelector(".sign-in"));
  const main = h("main", { key: `${Boolean(session.value)} ${path.join("/")}` }, content(session, path));
  // The frame comes after the view, since it reports on what the view has read.
  patch(page, [h("div.top", topBar(session, path[0]), banner(session)), main]);
  if (session.error?.status === 401) closeDialog();
  drawDialog();
  document.title = [page.querySelector("h1")?.textContent, "latchq"].filter(Boolean).join(" · ");
  if (!hadSignIn) page.querySelector(".sign-in input")?.focus();
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  drawNow();
  if (oldURL.split("?")[0] === newURL.split("?")[0]) return;
  scrollTo(0, 0);
  page.querySelector("h1")?.focus();
});

addEventListener("keydown", (event) => {
  const filter = page.querySelector("input.filter");
  if (event.key !== "/" || !filter || event.target.closest("input, select, dialog")) return;
  event.preventDefault();
  filter.focus();
});

start(draw);
