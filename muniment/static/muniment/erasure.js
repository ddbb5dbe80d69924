// While an erasure runs, submit its "Continue" form every second, until an element gets focus.
"use strict";

const continueForm = document.querySelector("form[data-continue]");
if (continueForm) {
  const timer = setTimeout(() => continueForm.requestSubmit(), 1000);
  document.addEventListener("focusin", () => clearTimeout(timer));
}
