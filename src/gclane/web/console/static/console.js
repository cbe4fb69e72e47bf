// Keeps a page up to date, and posts its buttons to the API. The templates steer it with attributes:
//   data-post, data-body  a button or form posts this JSON there; data-then is the page to open afterwards,
//                         with a form's fields in its address, or after a final = with the job's id
//   data-tell             its job's result is shown in a notice, wherever the page is scrolled to
//   data-confirm          a question that is asked before it posts
//   data-while            a form is refused once the form with this id has been edited
//   data-load             an element is filled from there: at first, and when its data-as-of changes
//   data-busy             something is under way, so poll more often
//   data-pin              a row stays in its place once it has been pressed
//   data-as-typed         a search form applies itself

const BUSY_MS = 1000; // progress looks live
const IDLE_MS = 4000; // a page left open costs the box next to nothing
const PATIENCE_MS = 15000; // a server that is silent for this long counts as unreachable
const TYPING_MS = 150; // about the gap between two keys
const MOST_PINS = 20; // they travel in the address, which a proxy limits

const byId = (id) => document.getElementById(id);
const posting = new WeakSet();
const loaded = new WeakMap();
const pins = new Map();
let timer, followed, latest = 0, pointerIsDown = false, pressWentUnanswered = false, heardAt = new Date();

class Trouble extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function ask(url, options) {
  const answer = await fetch(url, options).catch(() => null);
  const text = await answer?.text().catch(() => null);
  if (answer?.ok && text !== null) return text;
  if (answer?.status === 401) throw new Trouble("Your session has ended.", 401);
  // Any other kind of error page is a proxy's.
  const isOurs = text && answer.headers.get("Content-Type") === "application/problem+json";
  throw isOurs ? new Trouble(JSON.parse(text).detail, answer.status) : new Trouble("The server cannot be reached.");
}

async function fetchFragment(url, signal) {
  const template = document.createElement("template");
  template.innerHTML = await ask(url, { headers: { "X-Fragment": "1" }, signal });
  return template.content;
}

// Changes only what differs, so that focus, selection, typing and open details all survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.dataset.load) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let place = old.firstChild;
  for (const [match, node] of pairs) {
    if (match) morph(match, node);
    // Moving an element drops its focus, so the others move around the one that has it.
    if (match === place || match?.contains(document.activeElement)) place = match.nextSibling;
    else old.insertBefore(match ?? node, place);
  }
}

function loadParts() {
  for (const part of document.querySelectorAll("[data-load]")) {
    const asOf = part.dataset.asOf ?? "";
    if (loaded.get(part) === asOf) continue;
    loaded.set(part, asOf);
    fetchFragment(part.dataset.load).then(
      (fresh) => loaded.get(part) === asOf && morphChildren(part, fresh),
      (trouble) => {
        if (!trouble.status) loaded.delete(part); // the next poll that is answered tries again
        part.replaceChildren(Object.assign(document.createElement("p"), { textContent: trouble.message }));
      },
    );
  }
}

function showContact(trouble) {
  const banner = byId("contact");
  const ended = trouble?.status === 401;
  const stale = ended ? "" : ` This page is from ${heardAt.toLocaleTimeString("en-GB")}; trying again.`;
  const words = trouble ? trouble.message + stale : "";
  if (banner.firstElementChild.textContent !== words) banner.firstElementChild.textContent = words;
  banner.hidden = !trouble;
  banner.lastElementChild.hidden = !ended;
  banner.lastElementChild.search = new URLSearchParams({ next: location.pathname.split("/").pop() + location.search });
}

function showNotice(words, tone) {
  const banner = byId("notice");
  pressWentUnanswered = false;
  followed = undefined;
  banner.firstElementChild.textContent = words;
  banner.className = `banner ${tone}`;
  banner.hidden = !words;
}

function pollIn(delay = followed || document.querySelector("[data-busy]") ? BUSY_MS : IDLE_MS) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), delay);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const url = new URL(location);
  for (const [name, row] of [...pins].slice(-MOST_PINS)) url.searchParams.append("pin", `${row}:${name}`);
  try {
    const fresh = (await fetchFragment(url, AbortSignal.timeout(PATIENCE_MS))).getElementById("page");
    if (turn !== latest) return;
    if (!fresh) throw new Trouble("Something other than gclane answered.");
    // A row that moved between the press and the release would lose the click.
    if (!pointerIsDown) morph(byId("page"), fresh);
    heardAt = new Date();
    showContact(null);
    if (pressWentUnanswered) showNotice("The server is back. Press again if nothing has happened.", "warn");
    loadParts();
    await tellOfFollowed();
  } catch (trouble) {
    if (turn !== latest) return;
    showContact(trouble);
  }
  pollIn();
}

async function tellOfFollowed() {
  const id = followed;
  if (!id) return;
  const line = (await fetchFragment(`job-result?${new URLSearchParams({ id })}`)).firstElementChild;
  if (id !== followed) return;
  showNotice(line.textContent, line.dataset.tone);
  if (!("finished" in line.dataset)) followed = id;
}

function tellOf(result) {
  if (typeof result !== "object") return;
  if (result.state) byId("spoken").textContent = `${result.id} is ${result.state}`;
  if (!("bytes_restored" in result)) return;
  showNotice(result.bytes_restored ? "The objects are back. Restore what you need under Lost work." : "Limbo was already empty.", "good");
}

async function post(source, fields) {
  if (posting.has(source) || source.getAttribute("aria-disabled")) return;
  if (source.dataset.confirm && !confirm(source.dataset.confirm)) return;
  posting.add(source);
  const row = source.closest("[data-pin]");
  if (row) pins.set(JSON.parse(row.dataset.pin), row.sectionRowIndex);
  showNotice("");
  try {
    const text = await ask(source.dataset.post, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": byId("page").dataset.csrf },
      body: JSON.stringify({ ...JSON.parse(source.dataset.body ?? "{}"), ...fields }),
    });
    if (source.dataset.then?.endsWith("=")) return location.assign(source.dataset.then + JSON.parse(text).id);
    if (source.dataset.then) return location.assign(source.dataset.then + (fields ? `?${new URLSearchParams(fields)}` : ""));
    tellOf(JSON.parse(text));
    if ("tell" in source.dataset) followed = JSON.parse(text).id;
    loaded.delete(source.closest("[data-load]"));
  } catch (trouble) {
    if (trouble.status !== 401) showNotice(trouble.message, "bad");
    pressWentUnanswered = !trouble.status;
  }
  await refresh();
  posting.delete(source);
}

addEventListener("click", (event) => {
  const button = event.target.closest("button[data-post]");
  // By the second click of a double click, Pause may have become Resume.
  if (button && event.detail < 2) post(button);
  if (event.target.closest("#notice button")) showNotice("");
});
addEventListener("submit", (event) => {
  if (!event.target.dataset.post) return;
  event.preventDefault();
  const fields = byId(event.target.dataset.while)?.querySelectorAll("input") ?? [];
  if ([...fields].some((field) => field.value !== field.defaultValue)) {
    return showNotice("Nothing was done, because what is shown is not about what you have typed. Press Find first.", "bad");
  }
  post(event.target, Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
});
addEventListener("input", ({ target: { form } }) => {
  if (!form?.hasAttribute("data-as-typed")) return;
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  pins.clear();
  latest++;
  pollIn(TYPING_MS);
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "Escape") showNotice("");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.select();
  search.focus();
});
// Any later sign that the button is up counts, since a release outside the window is never reported.
for (const type of ["pointerdown", "pointerup", "pointermove", "pointercancel", "keydown"]) {
  addEventListener(type, (event) => (pointerIsDown = type !== "pointercancel" && event.buttons === 1));
}
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", (event) => event.persisted && location.reload());

loadParts();
pollIn();
