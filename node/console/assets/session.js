// Who is using the console, what they may do, and what time the cluster says it is.

import { read } from "./live.js";

const NAME_KEY = "latchq.name";

let current = null;

/** Each drawing starts with this. */
export function readSession() {
  current = read("Session");
  return current;
}

/** By the cluster's clock, since the browser's may be wrong. */
export function now() {
  return current?.value ? current.value.now_unix_ms + current.age : Date.now();
}

function token() {
  return current?.value?.token;
}

export function mayRead() {
  return !token() || token().roles.some((role) => role === "read-only" || role === "operate");
}

/** Why this token cannot reach a target, or null. Pools and the doctor need the cluster. */
export function whyUnseen({ kind, name }) {
  const prefixes = token()?.prefixes ?? [];
  const isNamed = kind === "queue" || kind === "latch";
  if (prefixes.length === 0 || (isNamed && prefixes.some((prefix) => name.startsWith(prefix)))) return null;
  return `Token ${token().name} reaches only queues and named latches whose names start with ${prefixes.join(" or ")}`;
}

/** Why this token cannot change a target, or anything if none is given, or null. */
export function whyDenied(target) {
  if (token() && !token().roles.includes("operate")) return `Token ${token().name} lacks the role operate`;
  return target ? whyUnseen(target) : null;
}

/** A hold is named after the person, as on the command line, so colleagues who share a token keep theirs apart. */
export function myName() {
  return localStorage.getItem(NAME_KEY) ?? "";
}

export function rememberName(name) {
  localStorage.setItem(NAME_KEY, name);
}

/** For the history. With a token, the node puts the token's name in its place. */
export function owner() {
  return myName() || "console";
}
