// What `latchq doctor` finds.

import { h } from "./dom.js";
import { count, sentence } from "./format.js";
import { icon, status } from "./icons.js";
import { read } from "./live.js";
import { command, empty, heading, more, panel, said } from "./parts.js";
import { whyUnseen } from "./session.js";
import { CLUSTER } from "./targets.js";

export function doctorView() {
  const unseen = whyUnseen(CLUSTER);
  return [
    heading("Doctor", "What is wrong or badly tuned, worst first, and the command that follows from it."),
    unseen ? empty(sentence(unseen)) : [findingsPanel("Findings", Infinity), releasesPanel()],
  ];
}

function releasesPanel() {
  const reading = read("Diagnose");
  return reading.value?.releases && panel("Releases", reading, ({ releases }) => h("p.prose", said(releases)));
}

export function findingsPanel(title, most) {
  const reading = read("Diagnose");
  const { findings = [], omitted = 0 } = reading.value ?? {};
  const total = findings.length + omitted;
  const render = () =>
    total ? h("ul.findings", findings.slice(0, most).map(finding)) : empty(status("good", "Nothing needs attention."));
  const rest = omitted > 0 && `${count(omitted)} more are left out`;
  return panel(title, reading, render, total > most ? more(`All ${count(total)} findings`, "#/doctor") : rest);
}

function finding({ kind, severity, subject, summary, evidence, advice, commands }) {
  return h(
    "li",
    { key: `${kind} ${subject}` },
    icon(severity),
    h("h3", said(summary)),
    h("span.tag", { class: severity }, severity),
    h(
      "ul.evidence",
      evidence.map((line) => h("li", said(line))),
    ),
    h("div.advice", h("p", said(advice)), h("div.commands", commands.map(command))),
  );
}
