// Keeps the socket open, and says whether it is.

import { byId } from "./dom.js";

/**
 * @typedef {{ id: string, html: string }} Fragment
 * @typedef {{ counts: Record<string, number>, noWorker?: boolean, listed: Fragment[], departed: Fragment[], next: string, card?: Fragment }} Update
 * @typedef {{ queue?: string, rows?: string[], card?: string, cardVersion?: string }} Shown
 */

const SIGNED_OUT = 4401;
const UNAUTHORIZED = 401;
// The server speaks at least every ten seconds.
const SILENCE = 25_000;
const FIRST_RETRY = 300;
const LAST_RETRY = 4_000;

/**
 * Connects, and reconnects for as long as the page is open.
 * @param {() => Shown} shown says what the page shows
 * @param {(update: Update) => void} apply
 * @returns {() => void} tells the server that what the page shows has changed
 */
export function connect(shown, apply) {
  /** @type {WebSocket} */
  let socket;
  let retry = FIRST_RETRY;
  let watchdog = 0;
  /** The rows of the last update. The next leaves out the HTML of those that are unchanged. @type {Map<string, string>} */
  let known = new Map();

  const report = () => {
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(shown()));
  };

  const expectMessage = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE);
  };

  function open() {
    socket = new WebSocket(`${location.protocol === "https:" ? "wss" : "ws"}://${location.host}/live`);
    expectMessage();
    socket.onopen = report;
    socket.onclose = ({ code }) => (code === SIGNED_OUT ? location.reload() : reconnect());
    socket.onmessage = ({ data }) => {
      expectMessage();
      /** @type {Partial<Update>} */
      const update = JSON.parse(data);
      if (!update.counts) return;
      const rows = [...(update.listed ?? []), ...(update.departed ?? [])];
      for (const row of rows) row.html ??= known.get(row.id) ?? "";
      known = new Map(rows.map(({ id, html }) => [id, html]));
      apply(/** @type {Update} */ (update));
      // Live means up to date, not merely connected.
      indicate("on", "Live");
      retry = FIRST_RETRY;
    };
  }

  function reconnect() {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
    indicate("lost", "Reconnecting…");
    // A refused handshake does not say why, and the session may have ended while the computer slept.
    fetch("/live").then(({ status }) => status === UNAUTHORIZED && location.reload(), () => {});
    setTimeout(open, retry * (0.5 + Math.random()));
    retry = Math.min(retry * 2, LAST_RETRY);
  }

  open();
  return report;
}

/**
 * @param {"on" | "lost"} state
 * @param {string} text
 */
function indicate(state, text) {
  const indicator = byId("live");
  if (indicator.dataset.state === state) return;
  indicator.dataset.state = state;
  indicator.textContent = text;
}
