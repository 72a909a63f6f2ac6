/** The office's controls on one work order. */
import { request } from "../api.js";
import { byId } from "../dom.js";
import { gettext } from "../i18n.js";
import { ask, onSubmit } from "../messages.js";
import { page } from "../page.js";

/** @param {object} change */
async function changeOrder(change) {
  await request("PATCH", `/work-orders/${page.orderId}`, change);
  location.reload();
}

onSubmit(byId("change"), (/** @type {Record<string, string>} */ fields) =>
  changeOrder({ due_on: fields.due_on || null, note: fields.note || null }),
);

byId("close-order")?.addEventListener("click", async () => {
  const text = gettext("The crew will no longer see it, and trees not yet done can go into another order.");
  if (await ask(gettext("Close the order"), text, gettext("Close the order"))) await changeOrder({ closed: true });
});
