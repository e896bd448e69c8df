// The card: opening another, sending its forms, and following changes without a reload.

import { byId, fetchPage, morph } from "./dom.js";
import { usePasskey } from "./passkey.js";
import { showTimes } from "./time.js";

/** @import { Readers } from "./live.js" */
/** @typedef {HTMLTextAreaElement | HTMLInputElement | HTMLSelectElement} Field */

const CHANGED = "The action has changed. Go back and read it; your text is kept.";
const SIGNED_OUT = "You are signed out, so nothing was recorded. Reload the page to sign in.";
const UNCERTAIN = "No answer came from Twokey, so this may or may not have been recorded. Trying again is safe.";
const NOT_OPENED = "The request could not be opened, since no answer came from Twokey. You are still on this one, and what you typed is kept.";
const LOST = "You may no longer see this action, so its card is not kept up to date.";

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
  /** True while the page that has the next card is on its way. */
  #loading = false;
  /** The id of the sheet whose form was last refused, if it was in one. No other sheet repeats the refusal. */
  #refusedSheet = "";
  /** True while the reader may no longer see the action on screen. */
  #lost = false;
  /** True once a vote on this card has been accepted. */
  #justVoted = false;
  /** True if the last click came from a key. */
  #byKey = false;
  /** Who else has a card open, as the server last said. @type {Readers | undefined} */
  #readers;
  #onChange;
  #onVote;

  /**
   * @param {() => void} onChange is called after the page itself has fetched a card
   * @param {(decision: string) => void} onVote is called after a vote that was confirmed with keys, with that vote in words
   */
  constructor(onChange, onVote) {
    this.#onChange = onChange;
    this.#onVote = onVote;
    byId("acknowledge").addEventListener("click", () => {
      this.#acknowledged = this.#element.dataset.digest;
      this.#guard();
      byId("card-body").focus();
    });
    byId("pane").addEventListener("submit", (event) => {
      if (event.submitter?.hasAttribute("data-collects")) return; // Its secret is on the page that follows.
      event.preventDefault();
      const form = event.target;
      if (!(form instanceof HTMLFormElement) || this.leaving || this.#unanswered.has(form)) return;
      // Forms go in turn, each as it was when pressed: a withdrawal must not overtake its approval, or be dropped.
      const body = new URLSearchParams([...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]));
      const signing = form.querySelector("[data-passkey-options]")?.getAttribute("data-passkey-options") ?? "";
      const field = form.querySelector(":is(input, textarea):focus") ?? form.querySelector("[autofocus]");
      this.#unanswered.add(form);
      this.#guard();
      // From here on, keys move through the queue. None goes into the form, or presses its button again.
      byId("card-body").focus({ preventScroll: true });
      // A pointer may press again at any moment, and would then be over the next request's buttons. A key finds nothing to press.
      const decision = this.#byKey ? this.#inWords(body.get("vote")) : "";
      this.#sending = this.#sending.then(() => this.#submit(form, body, signing, field));
      if (decision) this.#sending.then((accepted) => accepted && !this.saving && this.#onVote(decision));
    });
    // What is typed replaces the value that an edit opens on. It would otherwise go before it, and make 200 of 2001999.
    byId("pane").addEventListener("focusin", ({ target }) => {
      if (target instanceof HTMLInputElement && target.autofocus && target.value === target.defaultValue) target.select();
    });
    // The second half of a double click was aimed at whatever was there before.
    byId("pane").addEventListener("click", (event) => {
      this.#byKey = event.detail === 0;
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
    return this.#coming !== "" || this.#loading;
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
    const late = this.saving || this.#justVoted;
    // A decision that failed must be seen, not left behind.
    if (this.saving && !(await this.#sending)) return this.#stay();
    if (id !== this.id) {
      const page = await fetchPage(url, {});
      const next = page?.getElementById("card");
      if (this.#coming !== id) return true;
      if (!next) {
        this.#refuse(page?.querySelector("#failure")?.textContent?.trim() ?? (page?.querySelector("#sign-in") ? SIGNED_OUT : NOT_OPENED));
        return this.#stay();
      }
      this.#coming = "";
      next.toggleAttribute("data-late", late);
      this.#replace(next);
    }
    this.#refuse("");
    history.replaceState(null, "", url);
    document.querySelector("#demo-switch [name=next]")?.setAttribute("value", location.pathname + location.search);
    byId("main").classList.add("chosen");
    this.#onChange();
    return true;
  }

  #stay() {
    this.#coming = "";
    this.#guard();
    this.#onChange();
    return false;
  }

  /**
   * Keeps the card from taking a decision until something has loaded, since the reader has moved on.
   * @template T
   * @param {Promise<T>} loading
   */
  async whileLoading(loading) {
    this.#loading = true;
    this.#guard();
    const loaded = await loading;
    this.#loading = false;
    this.#guard();
    return loaded;
  }

  /** @param {Readers | undefined} readers */
  showReaders(readers) {
    this.#readers = readers;
    this.#guard();
  }

  /** Says that the server will send no more of this card. */
  lose() {
    this.#lost = true;
    this.#refuse(LOST);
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
    if (this.#lost) this.#refuse("");
    this.#lost = false;
    this.#guard();
  }

  /** @param {HTMLElement} next */
  #replace(next) {
    const typed = fieldsOf(this.#element).filter(([, field]) => field.value !== defaultOf(field));
    this.#drafts.set(this.id, new Map(typed.map(([name, field]) => [name, field.value])));
    showTimes(next);
    this.#element.replaceWith(next);
    for (const [name, field] of fieldsOf(next)) field.value = this.#drafts.get(this.id)?.get(name) ?? field.value;
    this.#acknowledged = next.dataset.digest;
    this.#justVoted = this.#lost = false;
    this.#guard();
  }

  /**
   * Sends a form, and reports whether it was accepted.
   * @param {HTMLFormElement} form
   * @param {URLSearchParams} body
   * @param {string} signing the options with which a passkey must sign it first, or nothing
   * @param {Element | null} field gets the focus back if the form is refused
   */
  async #submit(form, body, signing, field) {
    const { answer, fault } = signing ? await usePasskey(signing) : { answer: "", fault: "" };
    if (answer) body.set("passkey", answer);
    const page = fault ? undefined : await fetchPage(form.getAttribute("action") ?? "", { method: "POST", body });
    // Only Twokey's own pages say what became of it. A proxy's error page can follow a vote that counted.
    const verdict = page?.querySelector("#refusal, #failure")?.textContent?.trim();
    const refusal = fault || (verdict ?? (page?.querySelector("#sign-in") ? SIGNED_OUT : UNCERTAIN));
    this.#unanswered.delete(form);
    this.#refuse(refusal, form.closest("dialog")?.id);
    this.#justVoted ||= refusal === "" && body.has("vote");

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

  /** @param {string | null} vote */
  #inWords(vote) {
    const title = [...byId("card-title").children].map((part) => part.textContent?.trim()).join(" ");
    return vote ? `You ${vote === "approve" ? "approved" : "rejected"} ${title}` : "";
  }

  /**
   * @param {string} reason
   * @param {string} sheet the id of the sheet that it is about, if any
   */
  #refuse(reason, sheet = "") {
    this.#refusedSheet = sheet;
    byId("refusal").textContent = reason;
    byId("refusal").hidden = reason === "";
    this.#guard();
  }

  /** Adds what only this page knows to a card as the server rendered it. */
  #guard() {
    const { digest, status, ownEdit } = this.#element.dataset;
    if (ownEdit !== undefined) this.#acknowledged = digest;
    const changed = status === "pending" && digest !== this.#acknowledged;
    const off = changed || this.#lost;
    byId("changed").hidden = !changed;
    for (const button of this.#element.querySelectorAll("button")) {
      if (off && button.hasAttribute("data-decides") && !button.disabled) {
        button.disabled = true;
        button.toggleAttribute("data-guarded", true);
      } else if (!off && button.hasAttribute("data-guarded")) {
        button.disabled = false;
        button.removeAttribute("data-guarded");
      }
    }
    const readers = document.getElementById("card-readers");
    if (readers) {
      readers.textContent = this.#readers?.card === this.id ? this.#readers.text : "";
      readers.hidden = readers.textContent === "";
    }
    this.#element.inert = this.leaving;
    for (const form of this.#element.querySelectorAll("form")) form.inert = this.#unanswered.has(form);
    const progress = !this.saving ? "" : this.leaving ? "Saving… The request that you chose opens next." : "Saving…";
    if (byId("saving").textContent !== progress) byId("saving").textContent = progress;
    // A sheet covers the bars above the card, so it repeats what they say.
    for (const obstacle of this.#element.querySelectorAll(".obstacle")) {
      const refusal = obstacle.closest("dialog")?.id === this.#refusedSheet ? byId("refusal").textContent : "";
      const text = changed ? CHANGED : obstacle.getAttribute("data-reason") || refusal;
      if (obstacle.textContent !== text) obstacle.textContent = text;
    }
  }
}

/**
 * Returns a card's text fields, each with a name that is the same whenever that card is rendered.
 * An edit's fields are named after the value that they start from, so a draft never hides a colleague's edit.
 * @param {HTMLElement} card
 * @returns {[string, Field][]}
 */
function fieldsOf(card) {
  const fields = /** @type {Field[]} */ ([...card.querySelectorAll("textarea, select, input[type=text], input[type=date]")]);
  return fields.map((field) => [`${field.closest("dialog")?.id} ${field.closest("label")?.id || field.name}`, field]);
}

/** @param {Field} field */
function defaultOf(field) {
  return field instanceof HTMLSelectElement ? [...field.options].find((option) => option.defaultSelected)?.value : field.defaultValue;
}
