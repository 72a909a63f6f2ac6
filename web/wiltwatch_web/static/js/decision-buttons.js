import { byId } from "./dom.js";
import "./keys.js";

/** Call `choose` with the decision, reason, stage and note. If it returns true, the note is used up. */
export function bindDecisionButtons(choose) {
  for (const control of document.querySelectorAll("[data-decision]")) {
    control.onclick = () => {
      const note = byId("note");
      if (choose({ ...control.dataset, note: note?.value.trim() || undefined }) && note) note.value = "";
    };
  }
}
