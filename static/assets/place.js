// The queue keeps its place: a card's row is in view, and a reader who comes back from a card finds the list as they left it.

import { byId } from "./dom.js";

/** @import { Card } from "./card.js" */
/** @import { Queue } from "./queue.js" */

const KEY = "twokey.place";

/**
 * @param {Queue} queue
 * @param {Card} card
 */
export function keepPlace(queue, card) {
  const chosen = () => byId("main").classList.contains("chosen");
  const scroller = byId("scroller");
  /** @type {{ query?: string, top?: number, id?: string }} */
  const place = JSON.parse(storage()?.getItem(KEY) ?? "{}");
  const save = () => storage()?.setItem(KEY, JSON.stringify(place));

  // Beside a card that the address does not name, the queue starts at the top, where that card's row is.
  if (place.query === queue.query && (chosen() || !byId("pane").checkVisibility())) {
    scroller.scrollTop = place.top ?? 0;
    if (!chosen()) queue.reveal(place.id ?? "");
  }
  if (chosen()) queue.reveal(card.id);

  addEventListener("pagehide", () => {
    if (scroller.checkVisibility()) Object.assign(place, { query: queue.query, top: scroller.scrollTop });
    place.id = chosen() ? card.id : "";
    save();
  });
}

/** A browser may refuse a page its storage. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}
