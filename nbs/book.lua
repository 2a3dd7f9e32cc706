-- A browser may break a line after any formula. This keeps a formula with the punctuation that follows it.
function Inlines(inlines)
  for at = #inlines - 1, 1, -1 do
    local formula, after = inlines[at], inlines[at + 1]
    if formula.t == "Math" and formula.mathtype == "InlineMath" and after.t == "Str" then
      inlines[at] = pandoc.Span({ formula, inlines:remove(at + 1) }, { class = "unbroken" })
    end
  end
  return inlines
end
