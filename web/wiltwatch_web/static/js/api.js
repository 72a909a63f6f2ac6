import { gettext } from "./i18n.js";
import { page } from "./page.js";
import { formatMessage } from "./server-messages.js";
import { formatValidationCauses } from "./validation-messages.js";

const TIMEOUT_MS = 30_000;

/** A refusal from the API, or status 0 where no answer came. */
export class ApiError extends Error {
  constructor(status, problem = {}) {
    const fallback = status ? gettext("The server answered with error %(status)s.", { status }) : null;
    const { code, fields, detail } = problem;
    let message = detail && formatMessage({ code, fields, text: detail });
    if (code === "invalid_request") message = formatValidationCauses(fields.causes);
    else if (code?.startsWith("http_")) message = null;
    super(message ?? fallback ?? gettext("The server cannot be reached. Check the connection."));
    Object.assign(this, { status, code, fields });
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return [0, 401, 403, 408, 429].includes(this.status) || this.status >= 500;
  }
}

export const csrfHeader = () => ({ "X-CSRF-Token": page.viewer.csrf });

async function send(method, url, body) {
  let response;
  try {
    response = await fetch(url, {
      method,
      headers: { ...csrfHeader(), ...(body && { "Content-Type": "application/json" }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok && !response.redirected) return response.status === 204 ? null : await response.json();
  } catch {
    throw new ApiError(0);
  }
  // Only the way to the sign-in page is a redirect.
  throw new ApiError(response.redirected ? 401 : response.status, await response.json().catch(() => ({})));
}

/** Signing in again in another tab changes the token. Take it over only for the same person. */
export async function renewToken() {
  const viewer = await send("GET", "/ui/viewer");
  if (viewer.key !== page.viewer.key) throw new ApiError(401, { detail: gettext("Sign in again to go on.") });
  const changed = viewer.csrf !== page.viewer.csrf;
  page.viewer.csrf = viewer.csrf;
  return changed;
}

/** Fires "success", with the method and path as its `detail`. A failed request's error has them as `endpoint`. */
export const requestEvents = new EventTarget();

export async function request(method, url, body) {
  const endpoint = `${method} ${url.split("?")[0]}`;
  const result = await sendWithCurrentToken(method, url, body).catch((error) => {
    throw Object.assign(error, { endpoint });
  });
  requestEvents.dispatchEvent(new CustomEvent("success", { detail: endpoint }));
  return result;
}

async function sendWithCurrentToken(method, url, body) {
  try {
    return await send(method, url, body);
  } catch (error) {
    if (error.status === 403 && (await renewToken())) return send(method, url, body);
    throw error;
  }
}

/** A file as the whole body, with no limit on the time that it takes except `signal`. */
export async function sendFile(method, url, file, signal) {
  const response = await fetch(url, { method, headers: csrfHeader(), body: file, signal }).catch(() => {
    throw new ApiError(0);
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new ApiError(response.status, answer);
  return answer;
}

export const get = (url) => request("GET", url);
export const post = (url, body) => request("POST", url, body);

/** Every item of a paged list. */
export async function getAll(url) {
  const items = [];
  for (let next = url; next;) {
    const answer = await get(next);
    items.push(...answer.items);
    next = nextPage(answer);
  }
  return items;
}

/** Behind a proxy the API may name itself by another origin, which the page's policy would refuse. */
export function nextPage(answer) {
  if (!answer.next) return null;
  const url = new URL(answer.next, location.href);
  return url.pathname + url.search;
}

/** An id that makes a repeated request harmless. `crypto.randomUUID` is missing over plain HTTP. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (n) => n.toString(16).padStart(2, "0")).join(
    "",
  );
}

export async function treeByNumber(number) {
  const { items } = await get(`/surveys/${page.survey.id}/trees?number=${number}`);
  if (!items.length) throw new Error(gettext("This survey has no tree %(number)s.", { number }));
  return items[0];
}
