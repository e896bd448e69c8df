// Keyboard review. No key decides by itself: it only opens a confirmation.

import { busy, byId } from "./dom.js";

/** @import { Card } from "./card.js" */
/** @import { Queue } from "./queue.js" */

/**
 * @param {Queue} queue
 * @param {Card} card
 */
export function bindKeys(queue, card) {
  addEventListener("keydown", (event) => {
    // A held Enter must not open a confirmation and then confirm it.
    if (event.repeat && event.target instanceof HTMLButtonElement && ["Enter", " "].includes(event.key)) event.preventDefault();
    if (event.key === "Escape" && event.target instanceof HTMLInputElement && event.target.type === "search") event.target.blur();
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || busy()) return;

    const control = controlFor(event.key);
    if (!control || control.hidden) return;
    event.preventDefault();
    control.focus();
    if (!(control instanceof HTMLInputElement)) control.click();
  });

  /**
   * @param {string} key
   * @returns {HTMLElement | undefined}
   */
  function controlFor(key) {
    if (key === "j" || key === "k") return queue.neighbour(key === "j" ? 1 : -1);
    if (key === "n") return byId("arrivals");
    // While the next card is on its way, a key would act on the one that is leaving.
    if (card.leaving) return undefined;
    const controls = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-key]"));
    return [...controls].find((control) => control.dataset.key === key);
  }
}
