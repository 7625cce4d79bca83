// Calls to the node that served this page.

const TIMEOUT_MS = 6000;
const TOKEN_KEY = "latchq.token";

class ApiError extends Error {
  /** `status` is 0 if the node did not answer. */
  constructor(status, reason, message) {
    super(message);
    Object.assign(this, { status, reason });
  }

  /** Whether the cluster was out of reach, as opposed to saying no. */
  get isOutage() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

export function storeToken(token) {
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
}

export async function call(name, request = {}, { token = storedToken(), signal } = {}) {
  let response, text;
  try {
    response = await fetch(`api/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(request),
      signal: signal ?? AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch (error) {
    const message = error.name === "TypeError" ? "the node cannot be reached" : "the node does not answer";
    throw new ApiError(0, "UNREACHABLE", message);
  }
  let answer;
  try {
    answer = JSON.parse(text);
  } catch {
    throw new ApiError(0, "UNREACHABLE", `something other than the node answered, with status ${response.status}`);
  }
  if (!response.ok) throw new ApiError(response.status, answer.reason, answer.error);
  return answer;
}

/** Returns a `call` for changes. Repeating one whose outcome is unknown reuses its request id, so it happens once. */
export function changer(now) {
  let unsettled = null;
  return async (name, request) => {
    const text = JSON.stringify([name, request]);
    if (unsettled?.text !== text) {
      const nonce = Number(crypto.getRandomValues(new BigUint64Array(1))[0] >> 11n);
      unsettled = { text, id: { unix_ms: Math.round(now()), nonce } };
    }
    try {
      const answer = await call(name, { ...request, request_id: unsettled.id });
      unsettled = null;
      return answer;
    } catch (error) {
      if (!error.isOutage) unsettled = null;
      throw error;
    }
  };
}
