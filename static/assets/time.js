// Shows times in the page's zone, and keeps countdowns running.

import { zone } from "./zone.js";

const SOON = 10 * 60_000;

const clock = /** @type {const} */ ({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZone: zone });
const thisYear = new Intl.DateTimeFormat(undefined, clock);
const otherYear = new Intl.DateTimeFormat(undefined, { ...clock, year: "numeric" });
const year = new Intl.DateTimeFormat("en", { year: "numeric", timeZone: zone });

/**
 * Rewrites every time below an element.
 * @param {ParentNode} root
 */
export function showTimes(root) {
  const now = new Date();
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    let text = element.textContent;
    if (element.dataset.show === "countdown") {
      const left = time.getTime() - now.getTime();
      text = timeLeft(left);
      element.classList.toggle("soon", left < SOON);
    } else if (element.dataset.show === "moment") {
      text = (year.format(time) === year.format(now) ? thisYear : otherYear).format(time);
    }
    if (element.textContent !== text) element.textContent = text;
  }
}

/** @param {number} milliseconds */
function timeLeft(milliseconds) {
  const minutes = Math.floor(milliseconds / 60_000);
  const hours = Math.floor(minutes / 60);
  if (milliseconds <= 0) return "overdue";
  if (hours >= 48 && hours % 24 === 0) return `${hours / 24} d left`;
  if (hours >= 48) return `${Math.floor(hours / 24)} d ${hours % 24} h left`;
  if (hours >= 10) return `${hours} h left`;
  if (hours >= 1) return `${hours} h ${minutes % 60} min left`;
  if (minutes >= 1) return `${minutes} min left`;
  return `${Math.floor(milliseconds / 1000)} s left`;
}
