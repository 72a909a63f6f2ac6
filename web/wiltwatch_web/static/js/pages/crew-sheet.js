/** Fills in the sheet's pictures, and allows printing once they have arrived. */
import { byId } from "../dom.js";
import { gettext } from "../i18n.js";
import { showProblem } from "../messages.js";
import { page } from "../page.js";
import { picture, TILE_PX } from "../picture.js";
import { treeTitle } from "../tree-facts.js";

const slots = [...document.querySelectorAll("[data-picture]")].filter((slot) => page.views[slot.dataset.picture]);
const loading = slots.map((slot) => {
  const { element, loaded } = picture(page.views[slot.dataset.picture], { size: TILE_PX, alt: treeTitle(slot.dataset) });
  slot.append(element);
  return loaded;
});

if ((await Promise.all(loading)).includes(false)) {
  showProblem(new Error(gettext("Some pictures did not arrive. Reload the page before you print it.")));
}
byId("print")?.addEventListener("click", () => print());
byId("print")?.removeAttribute("disabled");
