// The groups that photos fall into, the index that counts them, and the filter.

const DOUBTS = { unsure: "Unsure", unknown: "Unknown", unreadable: "Unreadable" };
const namesOf = (photo) => entriesOf(photo).map((entry) => entry.name);
const lowestConfidence = (photo) => Math.min(...photo.rows.map((row) => Number(row.guesses[0]?.confidence) || 0));

const VIEWS = {
  All: () => true,
  Unsure: (photo) => hasState(photo, "unsure"),
  Unknown: (photo) => hasState(photo, "unknown"),
  Unreadable: isUnreadable,
  "Not reviewed": (photo) => !isReviewed(photo) && !isUnreadable(photo),
  Reviewed: isReviewed,
  Corrected: (photo) => hasState(photo, "corrected") || hasState(photo, "added"),
  "No dish": (photo) => isReviewed(photo) && !namesOf(photo).some(isDish),
};

let view = { title: "All" }; // one of VIEWS, or { dish }

/** How often each dish is counted and how often it is an unsure guess, from the commonest down. */
function dishCounts() {
  const counts = new Map();
  for (const { name, state } of photos.flatMap(entriesOf)) {
    if (!isDish(name)) continue;
    if (!counts.has(name)) counts.set(name, { sure: 0, unsure: 0 });
    counts.get(name)[state === "unsure" ? "unsure" : "sure"] += 1;
  }
  return new Map([...counts].sort(([, a], [, b]) => b.sure - a.sure || b.unsure - a.unsure));
}

/** Text as it is searched, so that "cig kofte" finds çiğ_köfte. */
const plain = (text) => text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "").replaceAll("ı", "i");

function passesFilter(photo, words) {
  const facts = entriesOf(photo).flatMap((entry) => Object.values(factsOf(entry)));
  const text = plain([photo.name, ...namesOf(photo), ...facts].join("\n"));
  return words.every((word) => text.includes(word));
}

/** The groups in view: the doubtful first, then by dish, the least confident first. */
function listing() {
  const words = plain(byId("filter").value).match(/\S+/g) ?? [];
  const inView = view.dish ? (photo) => namesOf(photo).includes(view.dish) : VIEWS[view.title];
  const group = (title) => ({ title, members: [] });
  const doubts = Object.entries(DOUBTS).map(([state, title]) => [state, group(title)]);
  const byDish = new Map([...dishCounts().keys()].map((name) => [name, group(name)]));
  const noDish = group("No dish");
  for (const photo of photos) {
    if (!inView(photo) || (words.length && !passesFilter(photo, words))) continue;
    const doubt = doubts.find(([state]) => hasState(photo, state))?.[1];
    (doubt ?? byDish.get(view.dish ?? namesOf(photo).find(isDish)) ?? noDish).members.push(photo);
  }
  const groups = [...new Map(doubts).values(), ...byDish.values(), noDish];
  for (const { members } of groups) members.sort((a, b) => lowestConfidence(a) - lowestConfidence(b));
  return groups.filter(({ members }) => members.length);
}

function drawIndex() {
  const link = (target, ...count) => {
    const name = verbatim(target.dish ?? target.title);
    const button = element("button", { ariaCurrent: same(target, view), tabIndex: -1 }, name, ...count);
    button.dataset.view = JSON.stringify(target);
    return button;
  };
  const total = (count) => element("span", { className: "count" }, figures.format(count));
  const statuses = Object.entries(VIEWS)
    .map(([title, test]) => [title, photos.filter(test).length])
    .filter(([title, count]) => count || title === view.title)
    .map(([title, count]) => link({ title }, total(count)));
  const named = [...dishCounts()].map(([dish, { sure, unsure }]) =>
    link({ dish }, total(sure), unsure && quiet(`and ${figures.format(unsure)} unsure`)),
  );
  const hadFocus = byId("views").contains(document.activeElement);
  byId("views").replaceChildren(...statuses, element("h2", {}, counted(named.length, "dish", "dishes")), ...named);
  const current = byId("views").querySelector("[aria-current=true]") ?? statuses[0];
  current.tabIndex = 0; // the index is one stop for Tab, and the arrows move within it
  if (hadFocus) current.focus();
}
