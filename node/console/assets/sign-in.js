// Asking for a token. It is kept for this tab only.

import { call, storedToken, storeToken } from "./api.js";
import { field } from "./dialog.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { status } from "./icons.js";
import { drawNow, forget } from "./live.js";

let problem = null;

export function signOut() {
  storeToken(null);
  forget();
}

async function signIn(event) {
  event.preventDefault();
  const token = new FormData(event.currentTarget).get("token").trim();
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error("that is not a token; paste the whole of a .token file");
    await call("Session", {}, { token });
    problem = null;
    storeToken(token);
    forget();
  } catch (error) {
    problem = error.message;
    drawNow();
  }
}

export function signInView(refusal) {
  const notice = problem ?? (storedToken() && refusal.message);
  const hint = ["The text of a ", h("code", ".token"), " file. This tab keeps it until you close it or sign out."];
  return h(
    "form.panel.sign-in",
    { onsubmit: signIn },
    h("h1", { tabindex: -1 }, "Sign in"),
    h("p", "This cluster needs a token: ", h("code", "read-only"), " to look, or ", h("code", "operate"), " to act."),
    field("Token", { name: "token", type: "password", required: true }, hint),
    h("div", { role: "alert" }, notice && h("p.notice.critical", status("critical", sentence(notice)))),
    h("button.primary", { type: "submit" }, "Sign in"),
  );
}
