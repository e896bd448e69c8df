// The card: opening another, sending its forms, and following changes without a reload.

import { byId, morph } from "./dom.js";
import { showTimes } from "./time.js";

const CHANGED = "The action has changed. Go back and read it; your text is kept.";
const SIGNED_OUT = "You are signed out, so nothing was recorded. Reload the page to sign in.";
const UNCERTAIN = "No answer came from Twokey, so this may or may not have been recorded. Trying again is safe.";
// A request that hangs for this long is given up, so that the page does not stay locked.
const PATIENCE = 30_000;

export class Card {
  /** The review digest that the reader has seen. While the card shows another, its buttons are off. */
  #acknowledged = this.#element.dataset.digest;
  /** What was typed on cards that are no longer open, by action. @type {Map<string, Map<string, string>>} */
  #drafts = new Map();
  /** The action whose card is on its way, if any. The card on screen then takes no decision. */
  #coming = "";
  /** The forms that are on their way. @type {Set<HTMLFormElement>} */
  #unanswered = new Set();
  /** Settles once they all have their answers, with whether the last was accepted. */
  #sending = Promise.resolve(true);
  #onChange;

  /** @param {() => void} onChange is called after the page itself has fetched a card */
  constructor(onChange) {
    this.#onChange = onChange;
    byId("acknowledge").addEventListener("click", () => {
      this.#acknowledged = this.#element.dataset.digest;
      this.#guard();
      byId("card-body").focus();
    });
    byId("pane").addEventListener("submit", (event) => {
      event.preventDefault();
      const form = event.target;
      if (!(form instanceof HTMLFormElement) || this.leaving || this.#unanswered.has(form)) return;
      // Forms go in turn, each as it was when pressed: a withdrawal must not overtake its approval, or be dropped.
      const body = new URLSearchParams([...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]));
      const field = form.querySelector(":is(input, textarea):focus") ?? form.querySelector("[autofocus]");
      this.#unanswered.add(form);
      this.#guard();
      // From here on, keys move through the queue. None goes into the form, or presses its button again.
      byId("card-body").focus({ preventScroll: true });
      this.#sending = this.#sending.then(() => this.#submit(form, body, field));
    });
    // The second half of a double click was aimed at whatever was there before.
    byId("pane").addEventListener("click", (event) => {
      if (event.detail > 1 && event.target instanceof Element && event.target.closest("[data-decides]")) event.preventDefault();
    });
  }

  get id() {
    return this.#element.dataset.id ?? "";
  }

  get version() {
    return this.#element.dataset.version ?? "";
  }

  get coming() {
    return this.#coming;
  }

  get saving() {
    return this.#unanswered.size > 0;
  }

  get leaving() {
    return this.#coming !== "";
  }

  get #element() {
    return byId("card");
  }

  /**
   * Shows an action's card, which is at the given address, once every form has its answer.
   * Returns false if a form was refused, in which case the card on screen stays.
   * @param {string} id
   * @param {string} url
   */
  async open(id, url) {
    // The open card is live already, so it is never fetched again.
    this.#coming = id === this.id ? "" : id;
    if (this.leaving) for (const sheet of this.#element.querySelectorAll("dialog")) sheet.togglePopover(false);
    this.#guard();
    const waits = this.saving;
    // A decision that failed must be seen, not left behind.
    if (waits && !(await this.#sending)) {
      this.#coming = "";
      this.#guard();
      this.#onChange();
      return false;
    }
    if (id !== this.id) {
      const next = (await fetchPage(url, {}))?.getElementById("card");
      if (this.#coming !== id) return true;
      if (!next) {
        location.assign(url);
        return true;
      }
      this.#coming = "";
      next.toggleAttribute("data-late", waits);
      this.#replace(next);
    }
    this.#refuse("");
    history.replaceState(null, "", url);
    document.querySelector("#demo-switch [name=next]")?.setAttribute("value", location.pathname + location.search);
    byId("main").classList.add("chosen");
    this.#onChange();
    return true;
  }

  /**
   * Updates the open card in place.
   * @param {HTMLElement} next
   */
  follow(next) {
    // A form's answer can arrive after the socket has brought something newer.
    if (next.dataset.id !== this.id || Number(next.dataset.events) < Number(this.#element.dataset.events)) return;
    showTimes(next);
    morph(this.#element, next);
    this.#guard();
  }

  /** @param {HTMLElement} next */
  #replace(next) {
    const typed = fieldsOf(this.#element).filter(([, field]) => field.value !== field.defaultValue);
    this.#drafts.set(this.id, new Map(typed.map(([name, field]) => [name, field.value])));
    showTimes(next);
    this.#element.replaceWith(next);
    for (const [name, field] of fieldsOf(next)) field.value = this.#drafts.get(this.id)?.get(name) ?? field.value;
    this.#acknowledged = next.dataset.digest;
    this.#guard();
  }

  /**
   * Sends a form, and reports whether it was accepted.
   * @param {HTMLFormElement} form
   * @param {URLSearchParams} body
   * @param {Element | null} field gets the focus back if the form is refused
   */
  async #submit(form, body, field) {
    const page = await fetchPage(form.getAttribute("action") ?? "", { method: "POST", body });
    // Only Twokey's own pages say what became of it. A proxy's error page can follow a vote that counted.
    const verdict = page?.querySelector("#refusal, #failure")?.textContent?.trim();
    const refusal = verdict ?? (page?.querySelector("#sign-in") ? SIGNED_OUT : UNCERTAIN);
    this.#unanswered.delete(form);
    this.#refuse(refusal);

    const next = page?.getElementById("card");
    if (next) this.follow(next);
    // A sheet that was refused stays open, to be put right.
    if (refusal === "") {
      form.reset();
      if (form.isConnected) form.closest("dialog")?.togglePopover(false);
    } else if (field instanceof HTMLElement) {
      field.focus();
    }
    this.#onChange();
    return refusal === "";
  }

  /** @param {string} reason */
  #refuse(reason) {
    byId("refusal").textContent = reason;
    byId("refusal").hidden = reason === "";
    this.#guard();
  }

  /** Adds what only this page knows to a card as the server rendered it. */
  #guard() {
    const { digest, status, ownEdit } = this.#element.dataset;
    if (ownEdit !== undefined) this.#acknowledged = digest;
    const changed = status === "pending" && digest !== this.#acknowledged;
    byId("changed").hidden = !changed;
    for (const button of this.#element.querySelectorAll("button")) {
      if (changed && button.hasAttribute("data-decides") && !button.disabled) {
        button.disabled = true;
        button.toggleAttribute("data-guarded", true);
      } else if (!changed && button.hasAttribute("data-guarded")) {
        button.disabled = false;
        button.removeAttribute("data-guarded");
      }
    }
    this.#element.inert = this.leaving;
    for (const form of this.#element.querySelectorAll("form")) form.inert = this.#unanswered.has(form);
    const progress = !this.saving ? "" : this.leaving ? "Saving… The request that you chose opens next." : "Saving…";
    if (byId("saving").textContent !== progress) byId("saving").textContent = progress;
    // A sheet covers the bars above the card, so it repeats what they say.
    for (const obstacle of this.#element.querySelectorAll(".obstacle")) {
      const text = changed ? CHANGED : obstacle.getAttribute("data-reason") || byId("refusal").textContent;
      if (obstacle.textContent !== text) obstacle.textContent = text;
    }
  }
}

/**
 * Returns the page at an address, or nothing if the server cannot be reached in time.
 * @param {string} url
 * @param {RequestInit} init
 */
function fetchPage(url, init) {
  return fetch(url, { ...init, signal: AbortSignal.timeout(PATIENCE) })
    .then(async (response) => new DOMParser().parseFromString(await response.text(), "text/html"))
    .catch(() => undefined);
}

/**
 * Returns a card's text fields, each with a name that is the same whenever that card is rendered.
 * @param {HTMLElement} card
 * @returns {[string, HTMLTextAreaElement][]}
 */
function fieldsOf(card) {
  return [...card.querySelectorAll("textarea")].map((field) => [`${field.closest("dialog")?.id} ${field.name}`, field]);
}
