# Writes nested.csv and r_nested.json. Run it from this folder.
suppressMessages({library(emmeans); library(jsonlite)})
set.seed(22)
products <- data.frame(
  product = letters[16:24],
  label = c(1, 2, 1, 2, 3, 1, 2, 3, 4),  # the same products, numbered within their kinds
  kind = rep(c("A", "B", "C"), 2:4),
  line = rep(c("new", "old"), c(5, 4))
)
d <- products[c(rep(1:9, 4), sample(9, 54, TRUE, 1:9)), ]
d$label <- paste0("n", d$label)
d$arm <- c(rep(c("control", "treated"), 18), sample(c("control", "treated"), 54, TRUE))
d$x <- round(rnorm(90), 2)
d$y <- round(rnorm(9)[match(d$product, products$product)] + (d$arm == "treated") + d$x + rnorm(90), 2)
write.csv(d, "nested.csv", row.names = FALSE, quote = FALSE)

columns <- function(grid) with(summary(grid), list(estimate = emmean, std_error = SE))
means <- function(formula, variable, by = NULL) {
  grid <- suppressMessages(emmeans(lm(formula, d), variable, by = by))
  c(list(formula = deparse(formula), variable = variable, by = by), columns(grid))
}
write_json(list(
  means(y ~ kind/product, "kind"),
  means(y ~ kind/product, "product"),
  means(y ~ kind + product + x, "kind"),
  means(y ~ kind/label + arm + x, "kind"),
  means(y ~ kind/product + arm + x, "arm"),
  means(y ~ arm * (kind/product), "arm", "kind"),
  means(y ~ arm * (kind/product), "kind", "arm"),
  means(y ~ line/kind/product + arm, "line"),
  means(y ~ line/kind/product + arm, "arm")
), "r_nested.json", digits = NA, auto_unbox = TRUE, null = "null")
