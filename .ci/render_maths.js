// Typeset the formulas that book.lua marked, so that pages need no script for them. A TeX error fails the build.
// Chromium's own MathML drops hats here and there, even with a maths font.
const fs = require("fs");
const katex = require("../.tools/katex/katex.min.js");

const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&nbsp;": "~" };

for (const path of process.env.QUARTO_PROJECT_OUTPUT_FILES.split("\n")) {
  const page = fs.readFileSync(path, "utf8").replace(/<span class="tex (\w+)">([^<]*)<\/span>/g, (_, kind, tex) =>
    katex.renderToString(tex.replace(/&(lt|gt|amp|nbsp);/g, (entity) => ENTITIES[entity]), {
      displayMode: kind === "DisplayMath",
    }),
  );
  fs.writeFileSync(path, page);
}
