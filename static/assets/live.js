// Keeps the socket open, and says whether it is.

import { byId } from "./dom.js";
import { zone } from "./zone.js";

/**
 * @typedef {{ id: string, html: string }} Fragment
 * @typedef {{ card: string, text: string }} Readers
 * @typedef {{ queue?: string, rows?: string[], card?: string, cardVersion?: string, run?: string, cursor?: string, firstSteps?: boolean }} Shown
 */

/**
 * What has changed since the socket's last update. The first starts from an empty queue.
 * @typedef {object} Update
 * @property {boolean} [first]
 * @property {Record<string, number>} counts
 * @property {boolean} [noWorker]
 * @property {string} next the address of the queue's next page, or nothing
 * @property {string[]} [left] the rows that are no longer listed
 * @property {{ id: string, at: number }[]} [placed] the rows that are new or have moved, from the top down
 * @property {Fragment[]} [rows] the markup that is new or different
 * @property {string[]} [hidden] the rows that the reader may no longer see
 * @property {Fragment} [card] the card, or else the parts of a run or of the first steps, with no markup if the reader may no longer see that
 * @property {string} [parts] the parts around the page
 * @property {Readers} [readers] who else has the card open
 */

const SIGNED_OUT = 4401;
const UNAUTHORIZED = 401;
// The server speaks at least every ten seconds.
const SILENCE = 25_000;
const FIRST_RETRY = 300;
const LAST_RETRY = 4_000;

// What a page says while it is connected. Only one whose content follows the server may say "Live".
const loaded = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", timeZone: zone }).format(new Date());
const SNAPSHOT = `As of ${loaded}`;

/**
 * Connects, and reconnects for as long as the page is open.
 * @param {() => Shown} shown says what the page shows
 * @param {(update: Update) => boolean} apply reports whether the page's content is now the server's
 * @returns {() => void} tells the server that the page has fetched a card
 */
export function connect(shown, apply) {
  /** @type {WebSocket} */
  let socket;
  let retry = FIRST_RETRY;
  let watchdog = 0;

  /** @param {Shown} screen */
  const report = (screen) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(screen));
  };

  const expectMessage = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE);
  };

  function open() {
    socket = new WebSocket(`${location.protocol === "https:" ? "wss" : "ws"}://${location.host}/live`);
    expectMessage();
    socket.onopen = () => report(shown());
    socket.onclose = ({ code }) => (code === SIGNED_OUT ? location.reload() : reconnect());
    socket.onmessage = ({ data }) => {
      expectMessage();
      /** @type {Partial<Update>} */
      const update = JSON.parse(data);
      if (!update.counts) return;
      // Live means up to date, not merely connected.
      if (apply(/** @type {Update} */ (update))) indicate("on", "Live");
      else indicate("snapshot", SNAPSHOT);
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

  // A socket notices a dead network only by its silence.
  for (const type of ["offline", "unreachable"]) addEventListener(type, () => socket.onmessage && reconnect());
  open();
  // From then on the server knows the rows, having sent them.
  return () => report({ ...shown(), rows: [] });
}

/**
 * @param {"on" | "snapshot" | "lost"} state
 * @param {string} text
 */
function indicate(state, text) {
  const indicator = byId("live");
  if (indicator.dataset.state === state) return;
  indicator.dataset.state = state;
  indicator.textContent = text;
}
