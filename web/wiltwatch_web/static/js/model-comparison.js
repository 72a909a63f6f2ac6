/** Two models' figures side by side, and pictures of where they differ. */
import { h } from "./dom.js";
import { formatNumber, formatTime, gettext, ngettext } from "./i18n.js";
import { TILE_PX, picture } from "./picture.js";
import { areaText } from "./survey-facts.js";

const FEW_TREES = 30;
const CHANGES = {
  tree_gained: gettext("Trees that only the candidate finds"),
  tree_lost: gettext("Trees that the candidate misses and the other finds"),
  alarm_dropped: gettext("False alarms that the candidate no longer raises"),
  alarm_added: gettext("False alarms that only the candidate raises"),
};

const percent = (share) => (share === null ? "–" : `${formatNumber(100 * share)}%`);
const notice = (...content) => h("div", { class: "notice stack tight" }, content);

function scores({ base, candidate, trees, drawn_outlines }, active) {
  const heading = (name, { version }) => h("th", { class: "number" }, name, h("code", {}, version));
  const row = (name, cell) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, name),
      [base, candidate].map((score) => h("td", { class: "number" }, cell(score))),
    );
  const baseName = base.version === active ? gettext("Active") : gettext("Earlier model");
  return h(
    "table",
    { class: "scores" },
    h("thead", {}, h("tr", {}, h("td"), heading(baseName, base), heading(gettext("Candidate"), candidate))),
    h(
      "tbody",
      {},
      row(gettext("Trees found (recall)"), ({ recall, found }) => `${percent(recall)} (${found} / ${trees})`),
      row(
        gettext("False alarms a km² (and in all)"),
        (score) => `${formatNumber(score.false_alarms_per_km2)} (${formatNumber(score.false_alarms)})`,
      ),
      drawn_outlines > 0 &&
        row(gettext("Overlap with outlines drawn by hand (%(num)s)", { num: drawn_outlines }), (score) =>
          percent(score.outline_iou),
        ),
    ),
  );
}

function differenceLink({ change, image_id, box }) {
  const [x, y] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2].map(Math.round);
  const reach = 1.3 * Math.max(box[2] - box[0], box[3] - box[1], 40);
  const view = { image_id, box, surroundings: [x - reach, y - reach, x + reach, y + reach] };
  const { element } = picture(view, { size: TILE_PX, alt: CHANGES[change], loading: "lazy" });
  return h("a", { href: `/ui/images/${image_id}?x=${x}&y=${y}` }, element);
}

function differences({ changes, differences: all }) {
  if (!all.length)
    return h("p", { class: "muted" }, gettext("The two models agree everywhere on this ground."));
  return Object.entries(CHANGES).map(
    ([change, title]) =>
      changes[change] > 0 &&
      h(
        "div",
        { class: "stack tight" },
        h("h3", {}, `${title} · ${formatNumber(changes[change])}`),
        h("div", { class: "differences" }, all.filter((each) => each.change === change).map(differenceLink)),
      ),
  );
}

function whereToCheck(places) {
  if (!places.length)
    return h(
      "p",
      {},
      gettext(
        "No tree stands on unchecked, held-out ground. Survey a wider area: about one 250 m square in seven is held out.",
      ),
    );
  const link = ({ image_id, tree_id, tree_number, survey }) =>
    h(
      "a",
      { class: "users-text", href: `/ui/images/${image_id}?tree=${tree_id}` },
      gettext("Tree %(number)s of %(survey)s", { number: tree_number, survey }),
    );
  return [
    h(
      "p",
      {},
      gettext("Mark every diseased tree around these, mark the area as checked, and compare again:"),
    ),
    h(
      "ul",
      {},
      places.map((place) => h("li", {}, link(place))),
    ),
  ];
}

/** `places` are trees on held-out ground, to offer where the sample is small. */
export function comparisonParts(comparison, model, active, places) {
  const { area_km2, trees, undecided, compared_at } = comparison;
  if (area_km2 === 0) {
    const none = gettext(
      "No held-out area is marked as fully checked, so the models cannot be compared fairly.",
    );
    return notice(h("p", {}, none), whereToCheck(places));
  }
  const sample = area_km2
    ? ngettext(
        "Scored on %(num)s confirmed tree in %(area)s of fully checked, held-out ground.",
        "Scored on %(num)s confirmed trees in %(area)s of fully checked, held-out ground.",
        trees,
        { area: areaText({ placed_m2: area_km2 * 1e6, unplaced_m2: 0 }) },
      )
    : ngettext(
        "Scored on %(num)s confirmed tree on fully checked, held-out ground of unknown area.",
        "Scored on %(num)s confirmed trees on fully checked, held-out ground of unknown area.",
        trees,
      );
  const cautions = [
    ![comparison.base.version, model.version].includes(active) &&
      gettext("Another model has been activated since. Compare again."),
    undecided > 0 &&
      ngettext(
        "%(num)s undecided tree there is not scored. Review it, and compare again.",
        "%(num)s undecided trees there are not scored. Review them, and compare again.",
        undecided,
      ),
    model.origin === "added" &&
      gettext(
        "This model was trained elsewhere. Its figures are fair only if it never learned from this ground.",
      ),
    trees < FEW_TREES && gettext("With so few trees, a small difference may be chance."),
  ].filter(Boolean);
  return [
    h("p", {}, sample, " ", h("span", { class: "muted" }, formatTime(compared_at))),
    h("div", { class: "table-scroll" }, scores(comparison, active)),
    cautions.length > 0 &&
      notice(
        cautions.map((text) => h("p", {}, text)),
        trees < FEW_TREES && places.length > 0 && whereToCheck(places),
      ),
    differences(comparison),
  ];
}
