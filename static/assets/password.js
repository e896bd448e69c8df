// Lets a person see the passwords that they type.

for (const toggle of document.querySelectorAll("input[data-shows-passwords]")) {
  if (!(toggle instanceof HTMLInputElement) || !toggle.form) continue;
  const fields = [...toggle.form.querySelectorAll("input[type=password]")];
  /** @param {boolean} shown */
  const show = (shown) => {
    toggle.checked = shown;
    for (const field of fields) field.setAttribute("type", shown ? "text" : "password");
  };
  toggle.addEventListener("change", () => show(toggle.checked));
  // A browser would keep the text of a visible field among its suggestions.
  toggle.form.addEventListener("submit", () => show(false));
}
