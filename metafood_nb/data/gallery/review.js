// The answers, what the user has decided about them, and the file of corrections.
//
// A photo has one row of the table, or with --multi a row for each dish. `photo.corrections` holds the
// `correct_label` of each row, and after those the dishes that the user has added.

const { columns, photos, dishes, multi, formulaStart } = JSON.parse(document.getElementById("answers").text);
const NONE = "none";
const NOT_FOOD = "not food";

const folded = (text) => text.normalize("NFC").toLowerCase();
const isDish = (name) => ![NONE, NOT_FOOD].includes(folded(name));
const correctionsInTable = (photo) => photo.rows.map((row) => row.correction);
const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** What the table says of a row. For an unknown photo that is `none`, not the nearest dish. */
const answerOf = (row) => (["ok", "unsure"].includes(row.status) && row.guesses[0]?.name) || NONE;

/** Each row as it stands now, then the added dishes, which have no row. */
function entriesOf(photo) {
  return photo.corrections.map((correction, place) => {
    const row = photo.rows[place];
    const name = correction || answerOf(row);
    const judged = !row?.status ? "added" : name === answerOf(row) ? "confirmed" : "corrected";
    return { row, place, name, state: correction ? judged : row.status };
  });
}

const isUnreadable = (photo) => photo.rows[0].status === "unreadable";
const isReviewed = (photo) => photo.corrections.every(Boolean);
const hasState = (photo, state) => entriesOf(photo).some((entry) => entry.state === state);

// Decisions. Each gives a photo's new corrections; `place` is the row in question.

const DECISIONS = {
  confirm: (photo) => entriesOf(photo).map((entry) => entry.name),
  name: (photo, place, name) => photo.corrections.with(place, name),
  add: (photo, place, name) => [...photo.corrections, name],
  none: (photo, place) =>
    photo.rows[place] ? photo.corrections.with(place, NONE) : photo.corrections.toSpliced(place, 1),
  notFood: (photo) => photo.rows.map(() => NOT_FOOD),
  reset: (photo) => photo.rows.map((row) => (row.status ? "" : NONE)), // an added row has no answer to go back to
};

const undoSteps = [];

function decide(chosen, correctionsFor) {
  undoSteps.push(chosen.map((photo) => [photo, photo.corrections]));
  for (const photo of chosen) keep(photo, correctionsFor(photo));
}

/** Takes back the last decision, and gives its photos. */
function undoDecision() {
  const step = undoSteps.pop() ?? [];
  for (const [photo, corrections] of step) keep(photo, corrections);
  return step.map(([photo]) => photo);
}

// Work is stored for each photo, under a digest of its rows. It therefore follows an unchanged row into
// next week's gallery, and never overrides a row that has changed since.

let storageFailed = false;
const storageKey = (photo) => `metafood:${photo.digest}`;

function keep(photo, corrections) {
  photo.corrections = corrections;
  try {
    if (same(corrections, correctionsInTable(photo))) localStorage.removeItem(storageKey(photo));
    else localStorage.setItem(storageKey(photo), JSON.stringify(corrections));
  } catch {
    storageFailed = true; // it is full, or forbidden
  }
}

function recall(photo) {
  photo.corrections = correctionsInTable(photo);
  try {
    photo.corrections = JSON.parse(localStorage.getItem(storageKey(photo))) ?? photo.corrections;
  } catch {
    storageFailed = true;
  }
}

// The file is the table that the page was made from. Its cells came spreadsheet-safe; typed ones are made so.

function correctionsFile() {
  const correctLabel = columns.indexOf("correct_label");
  const formula = new RegExp(`^${formulaStart}`);
  const lines = photos.flatMap((photo) => {
    const addedRow = photo.rows[0].cells.map((cell, at) => (["path", "checksum"].includes(columns[at]) ? cell : ""));
    return photo.corrections.map((name, place) => {
      const row = photo.rows[place];
      if (row?.correction === name) return row.cells;
      return (row?.cells ?? addedRow).with(correctLabel, formula.test(name) ? `'${name}` : name);
    });
  });
  const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const text = [columns, ...lines].map((cells) => `${cells.map(quoted).join(",")}\r\n`);
  return new Blob(["\ufeff", ...text], { type: "text/csv" }); // the mark tells Excel that it is UTF-8
}

photos.forEach((photo, number) => {
  photo.number = number;
  recall(photo);
});
