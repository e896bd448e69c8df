// Starts the console's scripts. Every page works without them, only not live.

import { guardConfirmations } from "./confirm.js";
import { byId, morphParts } from "./dom.js";
import { Inbox } from "./inbox.js";
import { connect } from "./live.js";
import { showTimes } from "./time.js";

/** @import { Update } from "./live.js" */

guardConfirmations();
showTimes(document);
setInterval(() => showTimes(document), 1000);

const run = document.querySelector("[data-run]")?.getAttribute("data-run");
if (document.getElementById("queue")) new Inbox(showFrame);
else if (run) followRun(run);
else {
  connect(
    () => ({}),
    (update) => {
      showFrame(update);
      return false;
    },
  );
}

/** @param {Update} update */
function showFrame({ counts, noWorker, parts }) {
  byId("no-worker").hidden = !noWorker;
  if (parts) morphParts(parts);
  for (const badge of document.querySelectorAll("[data-count]")) {
    badge.textContent = String(counts[badge.getAttribute("data-count") ?? ""]);
    badge.setAttribute("data-value", badge.textContent);
  }
  document.title = (counts.mine ? `(${counts.mine}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

/** @param {string} run */
function followRun(run) {
  let current = false;
  connect(
    () => ({ run, cursor: new URLSearchParams(location.search).get("cursor") ?? "" }),
    (update) => {
      showFrame(update);
      current = update.card ? update.card.html !== "" : current && !update.first;
      morphParts(update.card?.html ?? "");
      showTimes(document);
      return current;
    },
  );
}
