// Sends the page's form that adds a passkey, or signs in with one, together with the browser's answer.

import { byId } from "./dom.js";
import { usePasskey } from "./passkey.js";

const UNREACHABLE = "No answer came from Twokey. Try again.";

const form = /** @type {HTMLFormElement} */ (document.querySelector("form[data-passkey-from]"));
const field = Object.assign(document.createElement("input"), { type: "hidden", name: "passkey" });
form.append(field);
let asking = false;

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (asking) return;
  asking = true;
  const { answer, fault } = await ask().catch(() => ({ answer: "", fault: UNREACHABLE }));
  asking = false;
  byId("passkey-fault").textContent = fault;
  byId("passkey-fault").hidden = fault === "";
  field.value = answer;
  if (answer) form.submit();
});

async function ask() {
  const response = await fetch(form.dataset.passkeyFrom ?? "");
  const body = await response.text();
  if (response.ok && !response.redirected) return usePasskey(body);
  const page = new DOMParser().parseFromString(body, "text/html");
  if (page.querySelector("#sign-in")) location.reload();
  return { answer: "", fault: page.querySelector("#failure")?.textContent?.trim() ?? UNREACHABLE };
}
