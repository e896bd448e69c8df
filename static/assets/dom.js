// Small helpers for the DOM.

/**
 * Returns an element that the page is known to have.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Parses one element that the server rendered.
 * @param {string} html
 * @returns {HTMLElement}
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return /** @type {HTMLElement} */ (template.content.firstElementChild);
}

/**
 * Brings up to date each of the page's elements that the markup has by its id.
 * @param {string} html
 */
export function morphParts(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const part of [...template.content.children]) morph(byId(part.id), part);
}

/**
 * Changes an element in place to look like another, so that focus, scroll
 * position, open sections and typed text survive. The other is used up.
 * @param {Element} target
 * @param {Element} source
 */
export function morph(target, source) {
  for (const { name } of [...target.attributes]) {
    if (!source.hasAttribute(name) && name !== "open") target.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  }
  if (target instanceof HTMLTextAreaElement) return;

  const wanted = [...source.childNodes];
  // What has gone is removed first, since moving an open popover would close it.
  for (const child of [...target.children]) {
    if (key(child) && !wanted.some((node) => key(node) === key(child))) child.remove();
  }
  /** @type {ChildNode | null} */
  let old = target.firstChild;
  for (const node of wanted) {
    while (old && !key(old) && key(node)) old = removeAndAdvance(old);
    if (!old || old.nodeName !== node.nodeName || key(old) !== key(node)) {
      target.insertBefore(node, old);
      continue;
    }
    if (old instanceof Element && node instanceof Element) morph(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    old = old.nextSibling;
  }
  while (old) old = removeAndAdvance(old);
}

/** @param {Node} node */
function key(node) {
  return node instanceof Element ? (node.getAttribute("id") ?? "") : "";
}

/** @param {ChildNode} node */
function removeAndAdvance(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** Reports whether a sheet or menu waits for input, or a field has the focus. A sheet that is being saved does not. */
export function busy() {
  return document.querySelector(":popover-open:not(:has([inert])), :is(input, textarea, select):focus") !== null;
}

/**
 * Reports whether a key belongs to an input method. Safari ends the composition before it sends that key.
 * @param {KeyboardEvent} event
 */
export function composing(event) {
  const takenByInputMethod = 229;
  return event.isComposing || event.keyCode === takenByInputMethod;
}

// A request that hangs for this long is given up, so that the page does not stay locked.
const PATIENCE = 30_000;

/**
 * Returns the page at an address, or nothing if the server cannot be reached in time.
 * @param {string} url
 * @param {RequestInit} init
 */
export function fetchPage(url, init) {
  return fetch(url, { ...init, signal: AbortSignal.timeout(PATIENCE) })
    .then(async (response) => new DOMParser().parseFromString(await response.text(), "text/html"))
    .catch(() => {
      dispatchEvent(new Event("unreachable"));
      return undefined;
    });
}
