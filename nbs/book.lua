local function escaped(text)
  return (text:gsub("[&<>]", { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }))
end

-- Keep a formula on one line with the punctuation after it, and "Eq." with its number.
local function keep_together(inlines)
  for at = #inlines - 1, 1, -1 do
    local this, after = inlines[at], inlines[at + 1]
    if this.t == "Math" and this.mathtype == "InlineMath" and after.t == "Str" then
      inlines[at] = pandoc.Span({ this, inlines:remove(at + 1) }, { class = "unbroken" })
    elseif this.t == "Str" and this.text:match("Eq%.$") and after.t == "Space" then
      inlines[at + 1] = pandoc.Str("\u{a0}")
    end
  end
  return inlines
end

-- In a narrow table, a long name breaks after its dots and underscores.
local function breakable_names(grid)
  return grid:walk({
    Code = function(code)
      return pandoc.RawInline("html", "<code>" .. escaped(code.text):gsub("[._]", "%0<wbr>") .. "</code>")
    end,
  })
end

-- .ci/render_maths.js typesets these once the page is written.
local function mark_formula(formula)
  return pandoc.RawInline("html", ('<span class="tex %s">%s</span>'):format(formula.mathtype, escaped(formula.text)))
end

return { { Inlines = keep_together, Table = breakable_names }, { Math = mark_formula } }
