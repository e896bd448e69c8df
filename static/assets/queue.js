// The queue holds still: while someone is working, rows change only in place.

import { busy, byId, morph, parse } from "./dom.js";
import { showTimes } from "./time.js";

/** @import { Update } from "./live.js" */

// How long after the last key or pointer movement new rows appear, and decided rows go.
const IDLE_TO_ADD = 8_000;
const IDLE_TO_TIDY = 45_000;
// More ids would not fit in a message, and a page that no one touches is never tidied.
const MAX_NAMED = 1000;

export class Queue {
  #pane = byId("queue");
  #list = byId("rows");
  #arrivals = byId("arrivals");
  /** The server's page, in order. @type {HTMLElement[]} */
  #listed = this.#rows();
  #lastInput = -Infinity;
  #pointerInside = false;
  #selected = "";
  #coming = "";

  constructor() {
    for (const type of ["pointermove", "pointerdown", "keydown", "wheel"]) {
      addEventListener(type, () => (this.#lastInput = performance.now()), { capture: true, passive: true });
    }
    this.#list.addEventListener("pointerover", () => (this.#pointerInside = true));
    this.#list.addEventListener("pointerleave", () => (this.#pointerInside = false));
    this.#arrivals.addEventListener("click", () => this.#arrange(true));
    setInterval(() => this.#arrangeIfIdle(), 1000);
  }

  get query() {
    return this.#pane.dataset.query ?? "";
  }

  /** The address of the next page, or "". */
  get nextPage() {
    return byId("next-page").getAttribute("href") ?? "";
  }

  /** The address of the first page, or "" if this is it. */
  get firstPage() {
    return byId("first-page").hidden ? "" : (byId("first-page").getAttribute("href") ?? "");
  }

  /** The newest rows, since ids sort by age. */
  get ids() {
    return [...this.#known().keys()].sort().slice(-MAX_NAMED);
  }

  /** @param {Update} update */
  apply({ first, left = [], placed = [], rows = [], hidden = [], next }) {
    const known = this.#known();
    for (const { id, html } of rows) {
      const fresh = parse(html);
      const row = known.get(id);
      showTimes(fresh);
      if (row) morph(row, fresh);
      else known.set(id, fresh);
      offerFilters(fresh);
    }
    for (const row of hidden.map((id) => known.get(id))) {
      row?.classList.add("settled");
      row?.querySelector(".line.muted")?.replaceChildren("No longer yours to see");
    }
    const displaced = new Set([...left, ...placed.map(({ id }) => id)]);
    this.#listed = first ? [] : this.#listed.filter((row) => !displaced.has(idOf(row)));
    for (const { id, at } of placed) this.#listed.splice(at, 0, /** @type {HTMLElement} */ (known.get(id)));
    showNextPage(next);
    this.#mark();
    this.#arrangeIfIdle();
  }

  /**
   * Makes another page the one that the socket follows, and adds its rows below. Those above stay, as rows that have left do.
   * @param {Document} page
   */
  extend(page) {
    const known = this.#known();
    const rows = /** @type {HTMLElement[]} */ ([...page.querySelectorAll("#rows > li")]).filter((row) => !known.has(idOf(row)));
    this.#list.append(...rows);
    showTimes(this.#list);
    this.#pane.dataset.query = page.getElementById("queue")?.dataset.query;
    byId("first-page").hidden = page.getElementById("first-page")?.hidden ?? true;
    showNextPage(page.getElementById("next-page")?.getAttribute("href") ?? "");
    this.#mark();
  }

  /**
   * Scrolls no further than it takes to show an action's row.
   * @param {string} id
   */
  reveal(id) {
    this.#known().get(id)?.scrollIntoView({ block: "nearest" });
  }

  /** Returns the link of the first open row other than the chosen one, and lets in new rows if it takes those. */
  firstOther() {
    const other = () => this.#rows().find((row) => idOf(row) !== this.#selected && !row.classList.contains("settled"));
    if (!other()) this.#arrange(false);
    const row = other();
    return row && linkOf(row);
  }

  /**
   * @param {string} shown the action whose card is on screen
   * @param {string} coming the action whose card is on its way, if any
   */
  select(shown, coming) {
    this.#selected = shown;
    this.#coming = coming === shown ? "" : coming;
    this.#mark();
  }

  /**
   * Returns the link of the next or previous row that is still open, counting from where the reader is going.
   * @param {1 | -1} step
   */
  neighbour(step) {
    const rows = step === 1 ? this.#rows() : this.#rows().reverse();
    const from = this.#coming || this.#selected;
    const after = rows.slice(rows.findIndex((row) => idOf(row) === from) + 1);
    const row = after.find((candidate) => !candidate.classList.contains("settled"));
    return row && linkOf(row);
  }

  #mark() {
    for (const row of this.#rows()) {
      linkOf(row).setAttribute("aria-current", String(idOf(row) === this.#selected));
      linkOf(row).toggleAttribute("data-coming", idOf(row) === this.#coming);
    }
  }

  #rows() {
    return /** @type {HTMLElement[]} */ ([...this.#list.children]);
  }

  /** Returns the rows on screen and those that wait to come on, by id. */
  #known() {
    return new Map([...this.#listed, ...this.#rows()].map((row) => [idOf(row), row]));
  }

  #arrangeIfIdle() {
    const idleFor = this.#pointerInside || busy() ? 0 : performance.now() - this.#lastInput;
    const nothingOpen = this.#rows().every((row) => row.classList.contains("settled"));
    if (idleFor >= IDLE_TO_ADD || this.#list.childElementCount === 0 || (nothingOpen && !this.#pointerInside)) {
      this.#arrange(idleFor >= IDLE_TO_TIDY && Number.isFinite(idleFor));
    } else {
      this.#countArrivals();
    }
  }

  /**
   * Puts the server's rows on screen in their order. Rows that have left keep their place, unless tidied away.
   * @param {boolean} tidy
   */
  #arrange(tidy) {
    const before = this.#rows();
    const wanted = [...this.#listed];
    before.forEach((row, i) => {
      if (wanted.includes(row) || (tidy && ![this.#selected, this.#coming].includes(idOf(row)))) return;
      const above = before.slice(0, i).findLast((other) => wanted.includes(other));
      wanted.splice(above ? wanted.indexOf(above) + 1 : 0, 0, row);
    });
    if (wanted.length !== before.length || wanted.some((row, i) => row !== before[i])) {
      const focused = document.activeElement;
      this.#list.replaceChildren(...wanted);
      if (focused instanceof HTMLElement && this.#list.contains(focused)) focused.focus({ preventScroll: true });
      byId("no-rows").hidden = wanted.length > 0;
      this.#mark();
    }
    this.#countArrivals();
  }

  #countArrivals() {
    const waiting = this.#listed.filter((row) => !row.isConnected).length;
    this.#arrivals.hidden = waiting === 0;
    const text = `▲ ${waiting} new`;
    if (this.#arrivals.textContent !== text) this.#arrivals.textContent = text;
  }
}

/** @param {string} address */
function showNextPage(address) {
  byId("next-page").hidden = address === "";
  byId("next-page").setAttribute("href", address);
}

/**
 * Adds a new row's tool and agent to those that the queue can be narrowed to.
 * @param {HTMLElement} row
 */
function offerFilters(row) {
  for (const select of byId("queue-narrow").querySelectorAll("select")) {
    const name = row.dataset[select.name] ?? "";
    if (![...select.options].some((option) => option.value === name)) select.add(new Option(name));
  }
}

/** @param {HTMLElement} row */
function idOf(row) {
  return row.dataset.id ?? "";
}

/** @param {HTMLElement} row */
function linkOf(row) {
  return /** @type {HTMLAnchorElement} */ (row.firstElementChild);
}
