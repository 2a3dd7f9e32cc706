// The grid of cards, and the selection.
//
// Cards are made as the page is scrolled. A card stays where it is when it is corrected, so that nothing
// moves under the pointer; the photos are grouped afresh when the view or the filter changes.

const CARDS_AT_ONCE = 120;

let listed = []; // the photos in view, in order
let groupStartingAt = new Map();
let cards = new Map(); // by photo, for the first of `listed`
let cursor; // the photo that is open, or whose card takes the focus
let anchor; // where a range starts
const selection = new Set();

function caption(photo) {
  const entries = entriesOf(photo);
  const [{ row, name, state }] = entries;
  const { native = name } = factsOf(entries[0]);
  const lines = entries.map(describe);
  if (!multi && native !== name) lines.push([quiet(verbatim(native))]);
  if (!multi && state === "unsure" && row.guesses[1]) lines.push([quiet("or ", verbatim(row.guesses[1].name))]);
  if (row.reason && state in DOUBTS) lines.push([quiet(verbatim(row.reason))]);
  lines.push([quiet(verbatim(photo.name))]);
  return element("figcaption", {}, ...lines.map((parts) => element("div", {}, ...parts)));
}

function fillCard(card, photo) {
  const small = { tabIndex: -1, hidden: isUnreadable(photo) };
  const tick = { ...small, className: "tick", title: "Confirm", ariaLabel: `Confirm ${photo.name}` };
  card.classList.toggle("reviewed", isReviewed(photo));
  card.replaceChildren(
    element("div", { className: "stage" }, framedPicture(photo)),
    element("input", { ...small, type: "checkbox", checked: selection.has(photo), ariaLabel: `Select ${photo.name}` }),
    element("button", tick, "✓"),
    caption(photo),
  );
}

function drawCards(count) {
  for (const photo of listed.slice(cards.size, count)) {
    const group = groupStartingAt.get(photo);
    if (group) {
      const size = quiet(` ${counted(group.members.length, "photo")}`);
      byId("grid").append(element("h2", {}, verbatim(group.title), size));
    }
    const card = element("figure", { className: "card", tabIndex: photo === cursor ? 0 : -1, photo });
    fillCard(card, photo);
    cards.set(photo, card);
    byId("grid").append(card);
  }
  byId("more").hidden = cards.size === listed.length;
  nearTheEnd.disconnect(); // observing anew reports at once if the end is still near
  nearTheEnd.observe(byId("more"));
}

const drawMore = () => drawCards(cards.size + CARDS_AT_ONCE);
const nearTheEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawMore(), {
  root: document,
  rootMargin: "1000px",
});

function drawGrid() {
  const groups = listing();
  listed = groups.flatMap((group) => group.members);
  groupStartingAt = new Map(groups.map((group) => [group.members[0], group]));
  cards = new Map();
  cursor = listed[0];
  byId("grid").replaceChildren();
  byId("showing").replaceChildren(verbatim(view.dish ?? view.title), `: ${counted(listed.length, "photo")}`);
  byId("select-all").disabled = !listed.length;
  deselect(); // so that no decision reaches a photo that is out of view
  drawMore();
}

function setCursor(photo) {
  drawCards(listed.indexOf(photo) + 1);
  cards.get(cursor).tabIndex = -1; // the grid is one stop for Tab
  cards.get(photo).tabIndex = 0;
  cursor = photo;
}

function focusCard(photo) {
  if (!photo) return;
  setCursor(photo);
  cards.get(photo).focus({ preventScroll: true });
  cards.get(photo).scrollIntoView({ block: "nearest" });
}

const photoBeside = (photo, step) => listed[listed.indexOf(photo) + step];

/** The photo in the line below the cursor (1) or above it (-1) that is nearest to its column. */
function photoInNextLine(step) {
  const from = cards.get(cursor);
  const offset = (photo) => Math.abs(cards.get(photo).offsetLeft - from.offsetLeft);
  let nearest;
  for (let photo = cursor; cards.has(photo); photo = photoBeside(photo, step)) {
    const top = cards.get(photo).offsetTop;
    if (nearest && top !== cards.get(nearest).offsetTop) break;
    if (top !== from.offsetTop && (!nearest || offset(photo) < offset(nearest))) nearest = photo;
  }
  return nearest;
}

function select(chosen, selected) {
  for (const photo of chosen.filter((photo) => !isUnreadable(photo))) {
    selection[selected ? "add" : "delete"](photo);
    if (cards.has(photo)) cards.get(photo).querySelector("input").checked = selected;
  }
  byId("selection").hidden = !selection.size;
  byId("selected").textContent = `${figures.format(selection.size)} selected`;
}

function deselect() {
  select([...selection], false);
  anchor = undefined;
}

function toggleSelected(photo, asRange) {
  const ends = [listed.indexOf(photo), listed.indexOf(asRange && anchor ? anchor : photo)];
  select(listed.slice(Math.min(...ends), Math.max(...ends) + 1), !selection.has(photo));
  anchor = photo;
}
