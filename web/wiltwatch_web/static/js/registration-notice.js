/** The survey page's notice about photos whose height is unconfirmed. */
import { get, post } from "./api.js";
import { formatNumber, ngettext } from "./i18n.js";

/**
 * Show how many of the survey's photos have an unconfirmed height, and what would confirm it.
 * @param {HTMLElement} notice
 * @param {string} surveyUrl
 * @param {() => void} onQueued Called when the photos have been queued to be measured.
 */
export async function showRegistrationNotice(notice, surveyUrl, onQueued) {
  const url = `${surveyUrl}/registration`;
  /** @type {{ unconfirmed: number, unregistered: number }} */
  const { unconfirmed, unregistered } = await get(url);
  const paragraph = /** @type {HTMLParagraphElement} */ (notice.querySelector("p"));
  const measureButton = /** @type {HTMLButtonElement} */ (notice.querySelector("button"));
  paragraph.textContent = unregistered
    ? ngettext(
        "%(count)s photo has not been measured against its neighbours, so in hills its trees may be tens of metres off. Measuring keeps the trees’ numbers and verdicts.",
        "%(count)s photos have not been measured against their neighbours, so in hills their trees may be tens of metres off. Measuring keeps the trees’ numbers and verdicts.",
        unregistered,
        { count: formatNumber(unregistered) },
      )
    : ngettext(
        "%(count)s photo has an unconfirmed height, so its trees may be tens of metres off. Add the photos that overlap it, or an elevation model.",
        "%(count)s photos have an unconfirmed height, so their trees may be tens of metres off. Add the photos that overlap them, or an elevation model.",
        unconfirmed,
        { count: formatNumber(unconfirmed) },
      );
  measureButton.hidden = !unregistered;
  measureButton.onclick = async () => {
    await post(url, undefined);
    notice.hidden = true;
    onQueued();
  };
  notice.hidden = !unconfirmed && !unregistered;
}
