# Writes r_adjusted.json: a fit in each year of sample.csv, with p.adjust. Run it from this folder.
library(jsonlite)
d <- read.csv("sample.csv")
d$z[d$year == 3] <- 1  # so that one fit has no p-value for z
p_of <- function(response, term) sapply(split(d, d$year), function(rows) {
  table <- coef(summary(lm(reformulate(c("u", "z"), response), rows)))
  if (term %in% rownames(table)) table[term, 4] else NA
})
adjusted <- lapply(c(u = "u", z = "z"), function(term) {
  p <- unname(c(p_of("y", term), p_of("v", term)))
  list(none = p, holm = p.adjust(p, "holm"), fdr = p.adjust(p, "fdr"))
})
write_json(adjusted, "r_adjusted.json", digits = NA, na = "null")
