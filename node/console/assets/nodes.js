// The nodes, as the one that serves this page sees them.

import { h } from "./dom.js";
import { age, bytes, counted, moment } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { figure, NONE, panel, said, table } from "./parts.js";
import { now } from "./session.js";

const ROLES = {
  leader: ["leader", "Leader"],
  follower: ["good", "Follower"],
  learner: ["waiting", "Learner"],
  unreachable: ["critical", "Unreachable"],
};

export function nodesPanel() {
  const reading = read("GetStatus");
  return panel("Nodes", reading, nodeTable, reading.value && !reading.isStale && tolerance(reading.value));
}

function tolerance({ leader, nodes }) {
  if (!leader) return status("critical", "No quorum");
  const voters = nodes.filter((node) => node.role !== "learner");
  const spare = voters.filter((node) => node.role !== "unreachable").length - Math.floor(voters.length / 2) - 1;
  return spare > 0 ? `Can lose ${counted(spare, "node")}` : "Cannot lose a node";
}

function nodeTable({ nodes, disk_low, rules }) {
  const hasCertificates = nodes.some((node) => node.certificate_expires_unix_ms);
  const columns = [
    { title: "Node" },
    { title: "Role" },
    { title: "Release" },
    { title: "Lag", class: "number" },
    { title: "Disk free", class: "number" },
    { title: "Reserve", class: "number minor" },
    hasCertificates && { title: "Certificate", class: "number minor" },
  ];
  const rows = nodes.map((node) => {
    const free = node.free_bytes == null ? NONE : bytes(node.free_bytes);
    const cells = [
      h("span.name", { title: node.address }, node.name),
      status(...ROLES[node.role]),
      release(node),
      node.lag == null ? NONE : h("span", { title: "Log entries behind the leader" }, figure(node.lag)),
      node.name === disk_low ? status("critical", free) : free,
      node.reserve_bytes == null ? NONE : bytes(node.reserve_bytes),
      certificate(node.certificate_expires_unix_ms),
    ];
    return { key: node.name, cells };
  });
  const refusal = `Publishes are refused: ${disk_low} is down to its disk reserve.`;
  return [
    table(columns.filter(Boolean), rows),
    disk_low && h("p.notice.critical", status("critical", refusal)),
    nodes.filter((node) => node.mismatch).map(mismatchNotice),
    rules > 0 && h("footer", h("span", `Rules in force: ${rules}`)),
  ];
}

function release(node) {
  if (!node.release) return NONE;
  const title = node.newest_rules != null && `Supports rules up to ${node.newest_rules}`;
  return h("span", { title }, said(node.release));
}

function mismatchNotice({ name, mismatch }) {
  return h("p.notice.critical", { key: name }, status("critical", said(mismatch)));
}

function certificate(expires) {
  if (!expires) return NONE;
  const left = expires > now() ? `${age(expires - now()).split(" ")[0]} left` : status("critical", "Expired");
  return h("time", { title: moment(expires) }, left);
}
