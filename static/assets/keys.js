// The inbox's keys. None decides by itself: it only opens a confirmation.
//
// The keys are ordinary letters, so prose that misses its text box would move to another card and open its sheets.
// They therefore go off at the first sign of typing, and stay off until Esc, Tab, a click or a confirmed form.

import { busy, byId, composing } from "./dom.js";

/** @import { Card } from "./card.js" */
/** @import { Queue } from "./queue.js" */

const TYPING = "You are typing outside a text box.";
// Within this many milliseconds of a card appearing, no one has read it.
const HABIT = 700;

export class Keys {
  #queue;
  #card;
  #turnPage;
  #off = false;
  /** A key that could not be used. It may be tried again, as long as nothing else is typed first. */
  #missed = "";
  /** True if the last key tried to leave the card, and had nowhere to go. */
  #stuck = false;
  #movedUntil = 0;

  /**
   * @param {Queue} queue
   * @param {Card} card
   * @param {() => void} turnPage goes on to the queue's next page
   */
  constructor(queue, card, turnPage) {
    this.#turnPage = turnPage;
    this.#queue = queue;
    this.#card = card;
    addEventListener("keydown", (event) => this.#press(event));
    addEventListener("submit", () => this.#turnOn());
    addEventListener("pointerdown", ({ target }) => {
      this.#turnOn();
      // A stray click closes a sheet, and what was meant for the sheet may still be typed.
      const onControl = target instanceof Element && target.closest("a, button") !== null;
      this.#off = !onControl && document.querySelector("#card :popover-open") !== null;
    });
    // A link has been followed, so keys are meant for the page that is on its way.
    addEventListener("beforeunload", () => (this.#off = true));
    addEventListener("pageshow", ({ persisted }) => persisted && this.#turnOn());
  }

  /**
   * Takes one "j" as done already, until just after a move that the page makes by itself.
   * A reviewer who presses it out of habit would otherwise skip a request, or not, as fast as the server answers.
   * @param {Promise<unknown>} move
   */
  async standInFor(move) {
    this.#movedUntil = Infinity;
    await move;
    this.#movedUntil = Math.min(this.#movedUntil, performance.now() + HABIT);
  }

  /** @param {string} why */
  turnOff(why) {
    this.#off = true;
    this.#missed = "";
    byId("keys-off-why").textContent = why;
    byId("keys-off").hidden = false;
  }

  #turnOn() {
    this.#off = false;
    this.#missed = "";
    this.#stuck = false;
    byId("keys-off").hidden = true;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const escapes = event.key === "Escape" && !composing(event);
    if (escapes && event.target instanceof HTMLInputElement && event.target.type === "search") event.target.blur();
    if (escapes || event.key === "Tab") return this.#turnOn();

    const key = characterOf(event);
    if (key === "") return;
    const presses = key === " " || key === "Enter";
    if (event.repeat && !this.#off && !presses) {
      // A held key does nothing more, and so does not fill the text box of the sheet that it opened.
      event.preventDefault();
    } else if (busy()) {
      // If the sheet goes while someone types in it, the rest of their text is still text.
      this.#off ||= !presses;
    } else if (this.#off && (key !== this.#missed || event.repeat)) {
      event.preventDefault();
      this.#missed = "";
      if (byId("keys-off").hidden) this.turnOff(TYPING);
    } else if (!presses) {
      event.preventDefault();
      this.#use(key);
    }
  }

  /** @param {string} key */
  #use(key) {
    // Someone who has moved on has the next request in mind, and their decision is not for this one.
    if (this.#stuck && ["a", "r", "e"].includes(key)) return this.turnOff("There was no other open request to move to.");
    this.#turnOn();
    const alreadyMoved = key === "j" && performance.now() < this.#movedUntil;
    this.#movedUntil = 0;
    if (alreadyMoved) return;
    const control = this.#controlFor(key);
    if (typeof control === "string") {
      this.turnOff(control);
      this.#missed = key;
    } else if (control) {
      control.focus();
      if (!(control instanceof HTMLInputElement)) control.click();
    }
  }

  /**
   * Returns the control that a key stands for, or why the keys must go off, or nothing if the key is harmless.
   * @param {string} key
   * @returns {HTMLElement | string | undefined}
   */
  #controlFor(key) {
    const control = /** @type {HTMLElement | null} */ (document.querySelector(`[data-key="${CSS.escape(key)}"]`));
    switch (key) {
      case "j":
      case "k": {
        const row = this.#queue.neighbour(key === "j" ? 1 : -1);
        if (!row && key === "j" && this.#queue.nextPage !== "") this.#turnPage();
        this.#stuck = !row && !this.#card.leaving;
        return row;
      }
      case "n":
        return byId("arrivals").hidden ? undefined : byId("arrivals");
      case "?":
        return control ?? undefined;
      case "/":
        return control?.checkVisibility() ? control : "Go back to the queue to search.";
      case "a":
      case "r":
      case "e":
        if (this.#card.saving) return "Your last decision was still being saved.";
        if (this.#card.leaving) return "The request was still loading.";
        if (this.#card.id === "" || !byId("card").checkVisibility()) return "Open a request first.";
        return control?.matches(":enabled") ? control : `“${key}” cannot be used on this request now.`;
      default:
        return TYPING;
    }
  }
}

/**
 * Returns what a key types, or "" if it types nothing. A letter is a capital with Shift, whatever Caps Lock says.
 * @param {KeyboardEvent} event
 */
function characterOf(event) {
  if (composing(event) || event.key === "Dead") return "Compose";
  // Autofill sends events that have no key.
  if (!event.key || event.ctrlKey || event.metaKey || event.altKey) return "";
  if (event.key === "Enter") return event.key;
  if ([...event.key].length > 1) return "";
  return event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
}
