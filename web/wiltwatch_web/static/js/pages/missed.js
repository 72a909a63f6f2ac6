/** Drawing and extending an audit. */
import { post, request } from "../api.js";
import { byId } from "../dom.js";
import { onSubmit } from "../messages.js";
import { page } from "../page.js";

/** @param {{ id: number }} audit */
function openAudit(audit) {
  location.assign(`/ui/surveys/${page.survey.id}/plots?audit_id=${audit.id}`);
}

onSubmit(byId("draw-audit"), async (/** @type {Record<string, string>} */ fields) =>
  openAudit(await post(`/surveys/${page.survey.id}/audits`, { plot_count: Number(fields.plot_count) })),
);

if (byId("extend-audit")) {
  onSubmit(byId("extend-audit"), async (/** @type {Record<string, string>} */ fields) =>
    openAudit(await request("PATCH", `/audits/${fields.audit_id}`, { plot_count: Number(fields.plot_count) })),
  );
}
