// What surrounds every view: the sections, whether the data is live, and who is signed in.

import { h } from "./dom.js";
import { age, sentence } from "./format.js";
import { status } from "./icons.js";
import { allReadings, isRoundSlow } from "./live.js";
import { button } from "./parts.js";
import { pauseButton } from "./pause.js";
import { mayRead } from "./session.js";
import { signOut } from "./sign-in.js";

const SECTIONS = {
  "": "Overview",
  queues: "Queues",
  latches: "Latches",
  pools: "Pools",
  dead: "Dead letters",
  doctor: "Doctor",
};

export function topBar(session, current = "") {
  const { node, version, token } = session.value ?? {};
  const isStale = trouble(session) || allReadings().some((reading) => reading.isStale);
  const isUsable = session.value && mayRead();
  const links = Object.entries(SECTIONS).map(([path, title]) =>
    h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, title),
  );
  return h(
    "header.bar",
    h(
      "span.brand",
      { title: version && `latchq ${version}` },
      h("img", { src: "console/icon.svg", alt: "" }),
      "latchq",
    ),
    isUsable && h("nav", { "aria-label": "Sections" }, links),
    h(
      "div.session",
      node && h("span.liveness", isStale ? status("warning", `Stale · ${node}`) : status("good", `Live · ${node}`)),
      token &&
        h(
          "span.token",
          h("span.name", token.name),
          h("span.tag", [token.roles, token.prefixes.map(starred)].flat().join(" ")),
        ),
      token && button("Sign out", signOut, { tone: "quiet" }),
      isUsable && pauseButton(null, "primary"),
    ),
  );
}

function starred(prefix) {
  return `${prefix}*`;
}

/** What keeps the page from being live, or null. */
function trouble(session) {
  const error = allReadings().find((reading) => reading.error?.isOutage)?.error;
  if (error?.reason === "NO_QUORUM") return "The cluster has no quorum, as far as this node can see.";
  if (error) return sentence(error.message);
  if (session.error && session.error.status !== 401) return sentence(session.error.message);
  return isRoundSlow() && allReadings().some((reading) => reading.isStale) ? "The node is slow to answer." : null;
}

export function banner(session) {
  const cause = trouble(session);
  const ages = allReadings()
    .filter((reading) => reading.isStale)
    .map((reading) => reading.age);
  const oldest = ages.length > 0 && `What is marked stale is up to ${age(Math.max(...ages))} old. `;
  // Only the cause is announced, since the age changes every second.
  return h(
    "div.banner",
    h("span", { role: "alert" }, cause && status("warning", h("strong", cause))),
    cause && h("span", oldest, "The console keeps trying."),
  );
}
