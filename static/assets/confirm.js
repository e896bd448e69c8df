// On every page, a form is confirmed by a click, by Ctrl+Enter or Cmd+Enter in its sheet, or by tabbing to its button
// and pressing that. Space and Enter press no button that came by the focus in any other way.

import { composing } from "./dom.js";

const MODIFIERS = ["Shift", "Control", "Alt", "Meta"];

export function guardConfirmations() {
  let tabbing = false;
  /** The control that Tab has moved the focus to, until the next key or click. @type {EventTarget | null} */
  let tabbedTo = null;
  let refused = false;

  addEventListener("focusin", (event) => {
    tabbedTo = tabbing ? event.target : null;
    tabbing = false;
  });
  addEventListener("pointerdown", () => {
    tabbedTo = null;
    tabbing = false;
  });
  addEventListener("keydown", (event) => {
    if (MODIFIERS.includes(event.key)) return;
    const deliberate = event.target === tabbedTo;
    tabbedTo = null;
    tabbing = event.key === "Tab";
    if (event.key !== "Enter" && event.key !== " ") return;

    const sheet = document.querySelector(".sheet:popover-open:not(:has([inert]))");
    if (sheet && event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.altKey && !composing(event)) {
      event.preventDefault();
      const button = [...sheet.querySelectorAll("button")].find(posts);
      if (!event.repeat && button?.checkVisibility()) button.click();
      return;
    }
    // A held key presses a button once, and so cannot open and close a sheet over and over.
    refused = event.target instanceof HTMLButtonElement && (event.repeat || (posts(event.target) && !deliberate));
    if (refused) event.preventDefault();
  });
  // Space presses a button as it comes up.
  addEventListener("keyup", (event) => {
    if (refused && event.key === " ") event.preventDefault();
  });
  // Enter in a sheet's field submits through a button that does nothing. No other listener need hear of that.
  addEventListener(
    "submit",
    (event) => {
      if (event.submitter?.getAttribute("formmethod") !== "dialog") return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );
}

/** @param {HTMLButtonElement} button */
function posts(button) {
  return button.type === "submit" && (button.formMethod || button.form?.method) === "post";
}
