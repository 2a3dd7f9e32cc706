// What each click and key does.

const phone = matchMedia("(max-width: 44rem)");
const spellings = new Map(); // of each dish, by its folded name
let unsaved = false;

function tell(...message) {
  (viewer.open ? viewer : document).querySelector(".notice").replaceChildren(element("span", {}, ...message));
}

function suggest(name) {
  if (!spellings.has(folded(name))) spellings.set(folded(name), name);
  byId("dishes").append(element("option", { value: name }));
}

function redraw(changed) {
  for (const photo of changed) if (cards.has(photo)) fillCard(cards.get(photo), photo);
  for (const button of document.querySelectorAll(".undo")) button.disabled = !undoSteps.length;
  const reviewed = photos.filter((photo) => photo.corrections.some(Boolean)).length;
  byId("save").textContent = `Save corrections${reviewed ? ` (${figures.format(reviewed)})` : ""}`;
  byId("forgetful").hidden = !storageFailed;
  drawIndex();
  if (viewer.open) drawViewer();
}

const onSelection = () => !viewer.open && selection.size > 0;

/** Applies one of DECISIONS to the open photo, or else to the selection, or else to the focused card. */
function act(decision, name, chosen = onSelection() ? [...selection] : [cursor]) {
  if (isUnreadable(chosen[0])) return;
  const wasSelection = chosen.every((photo) => onSelection() && selection.has(photo));
  decide(chosen, (photo) => DECISIONS[decision](photo, viewer.open ? activePlace : placeInView(photo), name));
  unsaved = true;
  const done = { confirm: "confirmed", add: `${name} added`, none: NONE, notFood: NOT_FOOD, reset: "reset" };
  const which = chosen.length > 1 ? counted(chosen.length, "photo") : verbatim(chosen[0].name);
  tell(which, ": ", verbatim(done[decision] ?? name));
  redraw(chosen);

  const next = decision !== "reset" && isReviewed(chosen[0]) && photoBeside(chosen[0], 1);
  if (viewer.open) {
    if (!multi || decision === "confirm" || decision === "notFood") showPhoto(next); // else more may need adding
  } else if (wasSelection) {
    select(chosen, false);
    cards.get(cursor).focus({ preventScroll: true });
  } else if (cards.get(cursor).matches(":focus-visible")) {
    focusCard(next);
  }
}

function chooseGuess(rank) {
  const guess = cursor.rows[viewer.open ? activePlace : placeInView(cursor)]?.guesses[rank];
  if (guess && !onSelection()) act("name", guess.name);
}

function submitName(event) {
  event.preventDefault();
  const input = event.target.querySelector("input");
  const typed = input.value.trim();
  if (!typed) return;
  input.value = "";
  const adding = viewer.open && (event.submitter?.value === "add" || input.dataset.adding);
  if (!isDish(typed)) return act(folded(typed) === NONE ? "none" : "notFood");
  const isNew = !spellings.has(folded(typed));
  if (isNew) suggest(typed);
  act(adding ? "add" : "name", spellings.get(folded(typed)));
  if (isNew) tell(verbatim(typed), " is not among the dishes so far. Undo if you mistyped it.");
}

/** Puts the caret where a dish is typed. With `adding`, Enter adds that dish to the open photo. */
function typeName(adding) {
  if (!onSelection() && !viewer.open) showPhoto(cursor);
  const input = byId(viewer.open ? "viewer-name" : "selection-name");
  input.dataset.adding = adding ? "yes" : "";
  input.focus();
}

function undo() {
  const changed = undoDecision();
  if (!changed.length) return;
  unsaved = true;
  redraw(changed);
  tell(`Undone for ${counted(changed.length, "photo")}`);
  if (changed.length === 1 && listed.includes(changed[0])) (viewer.open ? showPhoto : focusCard)(changed[0]);
}

function save() {
  element("a", { href: URL.createObjectURL(correctionsFile()), download: "corrections.csv" }).click();
  unsaved = false;
  tell("corrections.csv goes to your downloads. Give it to --support or --keep.");
}

function showView() {
  drawGrid();
  drawIndex();
  scrollTo(0, 0);
}

// Keys

const DECIDING_KEYS = {
  c: () => act("confirm"),
  n: () => act("none"),
  f: () => act("notFood"),
  r: () => act("reset"),
  t: () => typeName(false),
  d: () => multi && !onSelection() && typeName(true),
  ...Object.fromEntries([..."123456789"].map((digit, rank) => [digit, () => chooseGuess(rank)])),
};
const KEYS_IN_VIEWER = {
  ArrowLeft: () => showPhoto(photoBeside(cursor, -1)),
  ArrowRight: () => showPhoto(photoBeside(cursor, 1)),
  ArrowUp: () => showPlace(activePlace - 1),
  ArrowDown: () => showPlace(activePlace + 1),
  Escape: closeViewer,
};
const KEYS_ON_CARD = {
  ArrowLeft: () => focusCard(photoBeside(cursor, -1)),
  ArrowRight: () => focusCard(photoBeside(cursor, 1)),
  ArrowUp: () => focusCard(photoInNextLine(-1)),
  ArrowDown: () => focusCard(photoInNextLine(1)),
  Enter: () => showPhoto(cursor),
  x: (event) => toggleSelected(cursor, event.shiftKey),
};
const KEYS_IN_INDEX = { ArrowUp: () => stepInIndex(-1), ArrowDown: () => stepInIndex(1) };
const KEYS_ON_PAGE = {
  ArrowRight: () => focusCard(cursor),
  Escape: deselect,
  a: () => select(listed, true),
  "/": () => byId("filter").focus(),
};

function stepInIndex(step) {
  const links = [...byId("views").querySelectorAll("button")];
  links[links.indexOf(document.activeElement) + step]?.focus();
}

/** The keys that apply where the focus is. None decides a photo that is not open, selected or focused. */
function keysFor({ target, repeat }) {
  if (target.matches("input:not([type=checkbox])")) {
    return { Escape: () => (viewer.open ? viewer : cards.get(cursor))?.focus() };
  }
  const onCard = target.closest(".card");
  const deciding = !repeat && (viewer.open || onCard || onSelection()); // a held key would race through photos
  return {
    u: undo,
    s: save,
    ...(viewer.open ? KEYS_IN_VIEWER : KEYS_ON_PAGE),
    ...(onCard && KEYS_ON_CARD),
    ...(target.closest("#views") && KEYS_IN_INDEX),
    ...(deciding && DECIDING_KEYS),
    ...(deciding && target === viewer && { Enter: DECIDING_KEYS.c }),
  };
}

/** Where a layout has no Latin letters, or no digits without Shift, the key's position counts. */
function keyName({ key, code }) {
  if (/^[a-z\d/]$/i.test(key)) return key.toLowerCase();
  return key?.length === 1 ? code.replace(/^(Key|Digit)/, "").toLowerCase() : key;
}

addEventListener("keydown", (event) => {
  const handler = keysFor(event)[keyName(event)];
  if (!handler || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  handler(event);
});

// Clicks

function clickCard(event, photo) {
  setCursor(photo);
  if (event.target.closest(".tick")) act("confirm", undefined, [photo]);
  else if (event.target.matches("input") || event.shiftKey) toggleSelected(photo, event.shiftKey);
  else showPhoto(photo);
}

function clickView(link) {
  view = JSON.parse(link.dataset.view);
  if (phone.matches) byId("index").open = false;
  showView();
}

const CLICKS = {
  ".card": (card, event) => clickCard(event, card.photo),
  "[data-view]": clickView,
  "[data-action]": (button) => act(button.dataset.action),
  "[data-place]": (part) => showPlace(Number(part.dataset.place)),
  ".guess": (button) => chooseGuess(Number(button.value)),
  ".undo": undo,
  "#save": save,
  "#more": drawMore,
  "#select-all": KEYS_ON_PAGE.a,
  "#deselect": deselect,
  "#previous": KEYS_IN_VIEWER.ArrowLeft,
  "#next": KEYS_IN_VIEWER.ArrowRight,
  "#close": closeViewer,
};

let beganInViewer = false;
addEventListener("click", (event) => {
  if (event.detail < 2) beganInViewer = viewer.open;
  if (beganInViewer !== viewer.open) return; // a double click on a card must not press what opens under it
  const selector = Object.keys(CLICKS).find((selector) => event.target.closest(selector));
  if (selector) CLICKS[selector](event.target.closest(selector), event);
});
addEventListener("submit", submitName);
byId("filter").addEventListener("input", showView);
byId("viewer-name").addEventListener("blur", (event) => delete event.target.dataset.adding);
addEventListener("beforeunload", (event) => storageFailed && unsaved && event.preventDefault());

const byStorageKey = Map.groupBy(photos, storageKey);
addEventListener("storage", (event) => {
  const changed = byStorageKey.get(event.key) ?? []; // in another tab
  changed.forEach(recall);
  if (changed.length) redraw(changed);
});

// Start

const guessed = photos.flatMap((photo) => photo.rows.flatMap((row) => row.guesses.map((guess) => guess.name)));
for (const name of new Set([...dishes, ...guessed, ...dishCounts().keys()])) suggest(name);
document.body.classList.toggle("multi", multi);
if (multi) for (const words of document.querySelectorAll("[data-multi]")) words.textContent = words.dataset.multi;
byId("index").open = !phone.matches;
drawGrid();
redraw([]);
