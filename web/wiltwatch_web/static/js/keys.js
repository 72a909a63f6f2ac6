/** Every shortcut is a visible control that names its key in `aria-keyshortcuts`, so touch and keys cannot differ. */

const ALIASES = { "=": "+", _: "-" };

function typing(target) {
  return target.matches("input:not([type=checkbox]), textarea, select") || target.closest("dialog");
}

addEventListener("keydown", (event) => {
  const undo = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (typing(event.target)) {
    const leaves = event.key === "Escape" || (event.key === "Enter" && !event.target.form);
    if (leaves && !event.isComposing && !event.target.closest("dialog")) event.target.blur();
    return;
  }
  if (!undo && (event.ctrlKey || event.metaKey || event.altKey)) return;
  const key = (ALIASES[event.key] ?? event.key).toLowerCase();
  const control = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) =>
      element.getAttribute("aria-keyshortcuts").toLowerCase() === key && !element.closest("[hidden]"),
  );
  if (!control) return;
  event.preventDefault();
  // A key that is held down must not decide trees that nobody looked at.
  if (event.repeat) return;
  if (control.matches("input")) control.focus();
  else control.click();
});
