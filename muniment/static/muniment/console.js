// Conveniences only: every page works without them.
"use strict";

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("m-search");
  if (search && event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

for (const button of document.querySelectorAll("[data-print]")) {
  button.addEventListener("click", () => window.print());
}

// Paper has nothing to click, so folded sections open for it.
window.addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open], .m-screen)");
  folded.forEach((details) => (details.open = true));
  const fold = () => folded.forEach((details) => (details.open = false));
  window.addEventListener("afterprint", fold, { once: true });
});
