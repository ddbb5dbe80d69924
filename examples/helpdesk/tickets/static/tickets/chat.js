const [log, notice, form, again] = ["messages", "notice", "composer", "again"].map((id) =>
  document.getElementById(id),
);
const draft = form.elements.text;

// One key for each text, so that sending it again after a lost response makes no second call.
let key = crypto.randomUUID();
draft.addEventListener("input", () => (key = crypto.randomUUID()));

function add({ role, text }) {
  const bubble = Object.assign(document.createElement("p"), { className: role, dir: "auto" });
  bubble.textContent = text;
  log.append(bubble);
  return bubble;
}

function show(messages) {
  log.replaceChildren();
  messages.forEach(add);
  again.hidden = !messages.length;
  form.scrollIntoView({ block: "nearest" });
}

async function refresh() {
  show((await (await fetch(log.dataset.url)).json()).messages);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
  if (rest) yield JSON.parse(rest);
}

async function take(regenerating) {
  const body = new FormData(form);
  const sent = draft.value;
  body.set("key", key);
  const response = await fetch(regenerating ? again.formAction : form.action, { method: "POST", body });
  if (!response.ok) {
    // The text is cleared only once the turn is recorded, so it is still there to send again.
    const refusal = await response.json();
    notice.textContent = refusal.notice;
    if (refusal.messages) show(refusal.messages);
    return;
  }
  if (!regenerating && draft.value === sent) draft.value = "";
  await refresh();
  // Show the reply as it comes, in place of whatever already follows the question.
  while (log.lastChild?.className === "assistant") log.lastChild.remove();
  const reply = add({ role: "assistant", text: "" });
  for await (const event of events(response)) {
    reply.textContent += event.chunk ?? "";
    notice.textContent = event.notice ?? "";
  }
  await refresh();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  notice.textContent = "";
  try {
    await take(event.submitter === again);
  } catch {
    notice.textContent = "The helpdesk could not be reached. Please try again.";
  }
  buttons.forEach((button) => (button.disabled = false));
  draft.focus();
});

window.addEventListener("focus", () => again.disabled || refresh());
await refresh();
