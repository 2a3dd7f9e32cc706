// One photo, large, beside its runners-up.

const viewer = byId("viewer");
let activePlace = 0; // which of the photo's dishes is being corrected

/** The row of the dish that the index has in view, or else that of the main dish. */
const placeInView = (photo) => Math.max(0, namesOf(photo).indexOf(view.dish));

/** For each dish, the other photo that shows it most surely, to compare with. */
function examples() {
  const best = new Map();
  for (const photo of photos) {
    const [{ row, name, state }, ...others] = entriesOf(photo);
    if (photo === cursor || others.length || state in DOUBTS) continue;
    const sureness = row.guesses[0]?.name === name ? Number(row.guesses[0].confidence) : 0;
    if (sureness >= (best.get(name)?.sureness ?? 0)) best.set(name, { photo, sureness });
  }
  return best;
}

function guessButtons({ row, place }) {
  const best = examples();
  return (row?.guesses ?? []).map(({ name, confidence }, rank) => {
    const example = best.has(name) && pictureOf(best.get(name).photo);
    return element(
      "button",
      { className: "guess", value: rank, ariaPressed: cursor.corrections[place] === name },
      element("kbd", {}, `${rank + 1}`),
      verbatim(name),
      quiet(percent(confidence)),
      example && element("img", { src: example, alt: "", title: "Another photo of this dish" }),
    );
  });
}

function rowButton(entry) {
  const words = element("span", {}, ...describe(entry));
  const button = element("button", { ariaPressed: entry.place === activePlace }, words);
  button.dataset.place = entry.place;
  return button;
}

function drawViewer() {
  const entries = entriesOf(cursor);
  activePlace = Math.max(0, Math.min(activePlace, entries.length - 1));
  const entry = entries[activePlace];
  const reason = entry.row?.reason && element("span", { className: "reason" }, verbatim(entry.row.reason));
  const howMany = counted(namesOf(cursor).filter(isDish).length, "dish", "dishes");
  const verdict = multi && !isUnreadable(cursor) ? [howMany] : describe(entry);
  const facts = Object.entries(factsOf(entry));

  byId("position").textContent = `${figures.format(listed.indexOf(cursor) + 1)} of ${figures.format(listed.length)}`;
  byId("file").textContent = cursor.name;
  byId("previous").disabled = !photoBeside(cursor, -1);
  byId("next").disabled = !photoBeside(cursor, 1);
  byId("large").replaceChildren(framedPicture(cursor, activePlace));
  byId("verdict").replaceChildren(element("span", {}, ...verdict, reason));
  byId("choices").hidden = isUnreadable(cursor);
  byId("rows").replaceChildren(...(multi ? entries.map(rowButton) : []));
  byId("confirm").lastChild.replaceChildren(
    "Confirm ",
    entries.length > 1 ? "all" : entry.name === NONE ? "that it is none of the dishes" : verbatim(entry.name),
  );
  byId("guesses").replaceChildren(...guessButtons(entry));
  byId("facts").replaceChildren(
    ...facts.flatMap(([name, value]) => [element("dt", {}, verbatim(name)), element("dd", {}, verbatim(value))]),
  );
  viewer.focus({ preventScroll: true }); // the focused button may just have been replaced
}

function showPhoto(photo) {
  if (!photo) return;
  setCursor(photo);
  activePlace = view.dish ? placeInView(photo) : entriesOf(photo).findIndex(({ state }) => state in DOUBTS);
  byId("viewer-name").value = "";
  if (!viewer.open) viewer.showModal();
  drawViewer();
}

function showPlace(place) {
  activePlace = place;
  drawViewer();
}

function closeViewer() {
  viewer.close();
  focusCard(cursor);
}
