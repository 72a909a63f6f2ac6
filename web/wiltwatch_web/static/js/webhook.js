/** The webhook's section of the admin page. */
import { get, request } from "./api.js";
import { byId } from "./dom.js";
import { formatTime, gettext } from "./i18n.js";
import { ask, onSubmit } from "./messages.js";
import { poll } from "./polling.js";
import { formatMessage } from "./server-messages.js";

const form = byId("webhook-form");

function stateOf({ last_attempt_at, last_error, last_error_info }) {
  if (!last_attempt_at) return gettext("No message has been sent yet.");
  const values = { time: formatTime(last_attempt_at), cause: last_error && formatMessage(last_error_info) };
  if (last_error) return gettext("Delivery failed at %(time)s. %(cause)s", values);
  return gettext("Last delivered at %(time)s.", values);
}

const refresh = poll(async () => {
  const webhook = await get("/webhook");
  // The default, and not the value, so that what the admin is typing stays.
  form.elements.url.defaultValue = webhook.url ?? "";
  byId("webhook-remove").hidden = byId("webhook-state").hidden = !webhook.url;
  byId("webhook-state").textContent = stateOf(webhook);
  byId("webhook-state").classList.toggle("problem", Boolean(webhook.last_error));
  return false;
});

onSubmit(form, async (fields) => {
  byId("webhook-secret").textContent = (await request("PUT", "/webhook", fields)).secret;
  byId("webhook-secret-notice").hidden = false;
  await refresh();
});

byId("webhook-remove").onclick = async () => {
  const text = gettext("Messages that are still waiting are dropped.");
  if (!(await ask(gettext("Remove the webhook"), text, gettext("Remove")))) return;
  await request("DELETE", "/webhook");
  byId("webhook-secret-notice").hidden = true;
  await refresh();
  form.reset();
};
