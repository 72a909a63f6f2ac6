/** A survey's figures in words. */
import { formatNumber, gettext, ngettext } from "./i18n.js";

export function areaText({ placed_m2, unplaced_m2, unmeasured_image_count }) {
  const hectares = (placed_m2 + unplaced_m2) / 10_000;
  if (unmeasured_image_count && !hectares) return gettext("Area unknown");
  const text =
    hectares >= 1000
      ? `${formatNumber(hectares / 100, 1)} km²`
      : `${formatNumber(hectares, hectares < 10 ? 2 : 0)} ha`;
  if (unmeasured_image_count) return `> ${text}`;
  return unplaced_m2 ? `≈ ${text}` : text;
}

export function formatConfirmedArea({ confirmed_crown_area_m2, unmeasured_confirmed_count }) {
  const text = `${formatNumber(confirmed_crown_area_m2)} m²`;
  if (!unmeasured_confirmed_count) return text;
  return confirmed_crown_area_m2 ? `> ${text}` : gettext("Area unknown");
}

export function imagesText({ total, waiting, failed, cancelled, done }) {
  const count = waiting
    ? gettext("Searching images: %(done)s of %(total)s", {
        done: formatNumber(done),
        total: formatNumber(total),
      })
    : ngettext("%(num)s image", "%(num)s images", total);
  return [
    count,
    failed && gettext("%(num)s failed", { num: formatNumber(failed) }),
    cancelled && gettext("%(num)s cancelled", { num: formatNumber(cancelled) }),
  ]
    .filter(Boolean)
    .join(" · ");
}

export function formatUnsearchedWarning({ total, failed, cancelled }) {
  if (!failed && !cancelled) return "";
  return gettext("Images not searched: %(num)s of %(total)s. Trees in them are missing from the results.", {
    num: formatNumber(failed + cancelled),
    total: formatNumber(total),
  });
}

export function reviewedText({ trees, counts }) {
  const values = { done: formatNumber(trees - counts.suspected), total: formatNumber(trees) };
  return gettext("%(done)s of %(total)s reviewed", values);
}

export const reviewedShare = ({ trees, counts }) => (trees ? 1 - counts.suspected / trees : 0);
