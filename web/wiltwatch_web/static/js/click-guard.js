/** One gesture triggers one action: the second click of a double click, and a held Enter key, are ignored. */

const DEBOUNCE_MS = 400;
// Toggles and zoom buttons are meant to be clicked in quick succession.
const GUARDED_SELECTOR = "button:not([aria-pressed], .stage-tools *)";

/**
 * @param {Event} event
 * @returns {Element | null}
 */
function findGuardedButton({ target }) {
  return target instanceof Element ? target.closest(GUARDED_SELECTOR) : null;
}

/** @param {MouseEvent} event */
function debounceClick(event) {
  const button = findGuardedButton(event);
  // `detail` is the click count, and 0 for a key press. Some touch screens report 1 for every tap.
  if (!button || event.detail === 0) return;
  if (event.detail > 1 || button.ariaDisabled) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  button.ariaDisabled = "true";
  setTimeout(() => (button.ariaDisabled = null), DEBOUNCE_MS);
}

/** @param {KeyboardEvent} event */
function ignoreRepeatedEnter(event) {
  if (event.repeat && event.key === "Enter" && findGuardedButton(event)) event.preventDefault();
}

addEventListener("click", debounceClick, { capture: true });
addEventListener("keydown", ignoreRepeatedEnter, { capture: true });
