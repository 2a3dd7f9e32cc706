// The pieces that the grid and the viewer are both made of.

const byId = (id) => document.getElementById(id);
const figures = new Intl.NumberFormat("en");
const counted = (count, one, many = `${one}s`) => `${figures.format(count)} ${count === 1 ? one : many}`;
const percent = (share) => share && `${Math.round(100 * share)}%`;

/** Every element is made here. A string among the children becomes text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** A user's text, which cannot turn its neighbours round if it runs from right to left. */
const verbatim = (text) => element("bdi", {}, text);
const quiet = (...children) => element("span", { className: "quiet" }, ...children);
const badge = (state) => element("span", { className: `badge ${state}` }, state);

const pictureOf = (photo) => byId(`picture-${photo.number}`)?.text;

/** The whole photo, with a box for each dish. */
function framedPicture(photo, activePlace) {
  if (!pictureOf(photo)) return quiet("No picture");
  const image = element("img", { src: pictureOf(photo), alt: photo.name });
  const frame = element("span", { className: "frame" }, image);
  image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  for (const { row, place, name, state } of entriesOf(photo)) {
    if (!row?.box || !(isDish(name) || state === "unknown")) continue;
    const label = verbatim(isDish(name) ? name : state);
    const [x0, y0, x1, y1] = row.box.map((share) => 100 * share);
    const box = element("span", { className: place === activePlace ? "box active" : "box" }, label);
    box.dataset.place = place;
    box.style.inset = `${y0}% ${100 - x1}% ${100 - y1}% ${x0}%`;
    frame.append(box);
  }
  return frame;
}

/** The table's further columns, such as `native`. They describe the model's dish, so a correction hides them. */
const factsOf = ({ row, state }) => (row && state !== "corrected" ? row.facts : {});

/** An entry in a few words: its dish, and how sure the model was or what the user did. */
function describe({ row, name, state }) {
  const guess = row?.guesses[0];
  if (state === "unreadable") return [badge(state)];
  if (state === "unknown") return [badge(state), guess && quiet(" nearest: ", verbatim(guess.name))];
  if (multi && name === NONE) {
    return [element("s", {}, verbatim(row.status === "unknown" ? "unknown" : guess?.name)), " removed"];
  }
  const dish = element("b", {}, verbatim(name));
  if (state === "ok") return [dish, quiet(` ${percent(guess.confidence)}`)];
  if (state === "unsure") return [dish, quiet(` ${percent(guess.confidence)} `), badge(state)];
  if (state === "corrected" && guess) return [dish, " ", badge(state), quiet(" was ", verbatim(guess.name))];
  return [dish, " ", badge(state)];
}
