/** The filter form that the list and the map share. Its state lives in the page's address. */
import { get } from "./api.js";
import { byId, h } from "./dom.js";
import { page } from "./page.js";

export const compartments = get(`/surveys/${page.survey.id}/compartments/geojson`);

/** Calls `onChange` with the filter as a query, at once and after every change. */
export function bindTreeFilter(onChange) {
  const form = byId("filter");
  const { status, compartment_id: compartment } = form.elements;
  const given = new URLSearchParams(location.search);
  if (given.has("status")) for (const box of status) box.checked = given.getAll("status").includes(box.value);
  // Until the names arrive, a stand-in option keeps the chosen compartment in the query.
  if (given.get("compartment_id")) compartment.append(h("option", { value: given.get("compartment_id") }));
  for (const [name, value] of given)
    if (name !== "status" && form.elements[name]) form.elements[name].value = value;

  compartments.then(({ features }) => {
    const chosen = compartment.value;
    const options = features.map(({ properties }) => h("option", { value: properties.id }, properties.name));
    compartment.replaceChildren(compartment.options[0], ...options);
    compartment.value = chosen;
    compartment.closest("label").hidden = !features.length;
  });

  const query = () => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  form.onsubmit = (event) => event.preventDefault();
  form.onchange = (event) => {
    // To the API no status means every status, which is not what an empty row of boxes says.
    if (!query().has("status")) event.target.checked = true;
    else if (form.reportValidity()) {
      history.replaceState(null, "", `?${query()}${location.hash}`);
      onChange(query());
    }
  };
  onChange(query());
}
