"""How a row of totals is labelled."""

TOTAL_WORDS = (
    r"(grand |sub-?)?(totals?|sums?|totale|totaal|totalt|summe|gesamt|gesamtsumme|insgesamt|somme"
    r"|suma|summa|razem|итого|всего|合計|合计|总计|總計|합계|총계|σ)"
)
