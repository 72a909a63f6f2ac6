/** The areas of an image that a person has checked in full: on the image, and in a list. */
import { getAll, post, request } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { formatNumber, gettext } from "./i18n.js";
import { toBounds } from "./image-frame.js";
import { DRAFT_STYLE } from "./sketching.js";

const STYLE = { color: "#fff", weight: 2, dashArray: "8 6", fillOpacity: 0.1, interactive: false };

export class CheckedAreas {
  #saved = [];
  /** Drawn areas that the server has not acknowledged. */
  #unsent = new Set();

  constructor(map, image) {
    Object.assign(this, {
      map,
      image,
      url: `/images/${image.id}/checked-areas`,
      layer: L.layerGroup().addTo(map),
    });
    addEventListener("online", () => this.#unsent.forEach((area) => this.#send(area)));
    this.#load();
  }

  get hasUnsent() {
    return this.#unsent.size > 0;
  }

  add(box) {
    const area = { box, isSending: false };
    this.#unsent.add(area);
    return this.#send(area);
  }

  async #send(area) {
    if (area.isSending) return;
    area.isSending = true;
    try {
      await post(this.url, { box: area.box });
      this.#unsent.delete(area);
    } catch (error) {
      if (!error.passing) this.#unsent.delete(area);
      throw error;
    } finally {
      area.isSending = false;
      this.#render();
    }
    await this.#load();
  }

  async #load() {
    this.#saved = await getAll(this.url);
    this.#render();
  }

  #render() {
    const unsent = [...this.#unsent];
    this.layer.clearLayers();
    for (const { box } of this.#saved) this.layer.addLayer(L.rectangle(toBounds(box), STYLE));
    for (const { box } of unsent) this.layer.addLayer(L.rectangle(toBounds(box), DRAFT_STYLE));
    fill(
      byId("areas"),
      unsent.map((area) => this.#buildUnsentRow(area)),
      this.#saved.map((area) => this.#row(area)),
    );
    byId("area-list").hidden = !this.#saved.length && !unsent.length;
  }

  #buildUnsentRow(area) {
    const discard = () => {
      this.#unsent.delete(area);
      this.#render();
    };
    return h(
      "li",
      { class: "row spread" },
      h("span", { class: "problem-text" }, gettext("Not sent yet")),
      button(gettext("Try again"), () => this.#send(area)),
      button(gettext("Discard"), discard, { class: "quiet" }),
    );
  }

  #row({ id, box, author }) {
    const [scale, unit] = this.image.gsd_source === "assumed" ? [1, "px"] : [this.image.gsd_m, "m"];
    const [width, height] = [box[2] - box[0], box[3] - box[1]].map((pixels) => formatNumber(pixels * scale));
    const name = `${width} × ${height} ${unit} · ${author}`;
    const remove = () => request("DELETE", `/checked-areas/${id}`).then(() => this.#load());
    return h(
      "li",
      { class: "row spread" },
      button(name, () => this.map.fitBounds(toBounds(box)), { class: "quiet users-text" }),
      button(gettext("Remove"), remove, { class: "quiet" }),
    );
  }
}
