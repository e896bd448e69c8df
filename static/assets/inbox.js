// The inbox: ties the queue, the card and the keys together, and moves the reader from one request to the next.

import { Card } from "./card.js";
import { byId, fetchPage, morphParts, parse } from "./dom.js";
import { Keys } from "./keys.js";
import { connect } from "./live.js";
import { keepPlace } from "./place.js";
import { Queue } from "./queue.js";

/** @import { Update } from "./live.js" */

const TOAST = 8_000;

export class Inbox {
  #queue = new Queue();
  #card = new Card(
    () => this.#cardChanged(),
    (decision) => this.#advance(decision),
  );
  #keys = new Keys(this.#queue, this.#card, () => this.#turnPage(this.#queue.nextPage));
  #report;
  #turning = false;
  #toast = 0;

  /** @param {(update: Update) => void} showFrame */
  constructor(showFrame) {
    const queue = this.#queue;
    const card = this.#card;
    const firstSteps = document.getElementById("first-steps") !== null;
    this.#report = connect(
      () => ({ queue: queue.query, rows: queue.ids, card: card.id, cardVersion: card.version, firstSteps }),
      (update) => {
        showFrame(update);
        queue.apply(update);
        if (update.card?.id === "") morphParts(update.card.html);
        else if (update.card?.html) card.follow(parse(update.card.html));
        else if (update.card?.id === card.id) card.lose();
        if (update.readers || update.first) card.showReaders(update.readers);
        return true;
      },
    );
    queue.select(card.id, "");
    keepPlace(queue, card);
    addEventListener("click", (event) => this.#follow(event));
    addEventListener("submit", () => byId("decided").replaceChildren());
  }

  /**
   * Opens a row, the next request or the one just decided without leaving the page.
   * @param {MouseEvent} event
   */
  #follow(event) {
    const link = event.target instanceof Element ? event.target.closest("#rows a, #next, #decided a") : null;
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    // On a narrow screen the card replaces the queue, so it is a page that Back can leave.
    if (!byId("pane").checkVisibility()) return;
    event.preventDefault();
    if (link.id !== "next") this.#open(link);
    // The second half of a double click would skip a request.
    else if (event.detail <= 1) this.#next().then((found) => found || this.#card.saving || location.replace(link.href));
  }

  /** @param {HTMLAnchorElement} link */
  async #open(link) {
    const id = link.pathname.split("/").at(-1) ?? "";
    this.#queue.select(this.#card.id, id);
    this.#queue.reveal(id);
    if (!(await this.#card.open(id, link.href))) this.#keys.turnOff("You are still on the same request.");
  }

  /** Opens the request below, or on the next page, or else the first that is still open. Reports whether there was one. */
  async #next() {
    const queue = this.#queue;
    const link = queue.neighbour(1) ?? (queue.nextPage === "" ? queue.firstOther() : undefined);
    const page = queue.nextPage || queue.firstPage;
    if (link) await this.#open(link);
    else if (page !== "") await this.#turnPage(page);
    return link !== undefined || page !== "";
  }

  /**
   * Adds another page of the queue below the rows on screen, and opens its first request.
   * @param {string} address
   */
  async #turnPage(address) {
    if (this.#turning) return;
    this.#turning = true;
    const page = await this.#card.whileLoading(fetchPage(address, {}));
    this.#turning = false;
    if (!page?.getElementById("rows")) return this.#keys.turnOff("The next page could not be loaded, so you are still on the same request.");
    this.#queue.extend(page);
    this.#report();
    const link = this.#queue.neighbour(1);
    if (link) await this.#open(link);
    else this.#keys.turnOff("There was no other open request to move to.");
  }

  /**
   * Goes on after a vote, and says what it was, since its card is no longer there to say so.
   * @param {string} decision
   */
  async #advance(decision) {
    const link = Object.assign(document.createElement("a"), { href: `/actions/${this.#card.id}?${this.#queue.query}`, textContent: "Open" });
    byId("decided").replaceChildren(`${decision} `, link);
    clearTimeout(this.#toast);
    this.#toast = setTimeout(() => byId("decided").replaceChildren(), TOAST);
    // With nowhere to go, "j" must still say so.
    const more = this.#queue.nextPage || this.#queue.firstPage || this.#queue.firstOther();
    if (more && !this.#card.leaving) await this.#keys.standInFor(this.#next());
  }

  #cardChanged() {
    this.#queue.select(this.#card.id, this.#card.coming);
    this.#report();
  }
}
