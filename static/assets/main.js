// Starts the console's scripts. Every page works without them, only not live.

import { Card } from "./card.js";
import { guardConfirmations } from "./confirm.js";
import { byId, parse } from "./dom.js";
import { Keys } from "./keys.js";
import { connect } from "./live.js";
import { Queue } from "./queue.js";
import { showTimes } from "./time.js";

/** @import { Update } from "./live.js" */

guardConfirmations();
showTimes(document);
setInterval(() => showTimes(document), 1000);
if (document.getElementById("queue")) startInbox();
else connect(() => ({}), showFrame);

/** @param {Update} update */
function showFrame({ counts, noWorker }) {
  byId("no-worker").hidden = !noWorker;
  for (const badge of document.querySelectorAll("[data-count]")) {
    badge.textContent = String(counts[badge.getAttribute("data-count") ?? ""]);
    badge.setAttribute("data-value", badge.textContent);
  }
  document.title = (counts.mine ? `(${counts.mine}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

function startInbox() {
  const queue = new Queue();
  const card = new Card(() => {
    queue.select(card.id, card.coming);
    report();
  });
  const report = connect(
    () => ({ queue: queue.query, rows: queue.ids, card: card.id, cardVersion: card.version }),
    (update) => {
      showFrame(update);
      queue.apply(update);
      if (update.card) card.follow(parse(update.card.html));
    },
  );
  queue.select(card.id, "");
  const keys = new Keys(queue, card);

  byId("rows").addEventListener("click", async (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    // On a narrow screen the card replaces the queue, so it is a page that Back can leave.
    const sideBySide = byId("pane").checkVisibility();
    if (!link || !sideBySide || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const id = link.parentElement?.dataset.id ?? "";
    queue.select(card.id, id);
    const stayed = !(await card.open(id, link.href));
    if (stayed) keys.turnOff("You are still on the same request.");
  });
}
