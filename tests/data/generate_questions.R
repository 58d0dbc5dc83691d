# Writes questions.csv and r_questions.json. Run it from this folder.
suppressMessages({library(emmeans); library(multcomp); library(car); library(sandwich); library(lmerTest); library(jsonlite)})
set.seed(16)
n <- 150
d <- data.frame(
  g = sample(c("a", "b", "c", "d"), n, TRUE, c(0.15, 0.2, 0.25, 0.4)),
  h = sample(c("p", "q", "r"), n, TRUE, c(0.5, 0.3, 0.2)),
  site = sample(15, n, TRUE),
  w = round(runif(n, 0.3, 3), 2)
)
d$x <- round(exp(rnorm(n, (d$g == "d") / 2, 0.4)), 3)
d$y <- round(with(d, 2 + 3 * x - 0.6 * x^2 + (g == "b") / 2 + 0.4 * (g == "d") * x + 0.5 * (g == "c") * (h == "q") +
  rnorm(15, 0, 0.5)[site] + rnorm(n) * sqrt(x / w)), 3)
write.csv(d, "questions.csv", row.names = FALSE, quote = FALSE)
d[c("g", "h")] <- lapply(d[c("g", "h")], factor)

precise <- GenzBretz(maxpts = 2e5, abseps = 5e-5)
columns <- function(grid, ...) {
  table <- summary(grid, infer = TRUE, ...)
  list(estimate = table[[attr(table, "estName")]], std_error = table$SE, df = table$df,
       p_value = table$p.value, lower = table$lower.CL, upper = table$upper.CL)
}
simultaneous <- function(contrasts) {
  test <- as.glht(contrasts)
  limits <- confint(test)$confint
  list(p_value = as.vector(summary(test, test = adjusted("single-step", algorithm = precise))$test$pvalues),
       lower = unname(limits[, "lwr"]), upper = unname(limits[, "upr"]))
}
# Each later level against the earlier, in multcomp's order.
later <- function(levels, ...) as.data.frame(t(unclass(contrMat(setNames(rep(1, length(levels)), levels), "Tukey"))))

# A trend over g where h is p, and a difference in differences.
custom <- function(grid) {
  contrasts <- contrast(grid, list(
    trend = c(-3, -1, 1, 3, rep(0, 8)),
    did = c(1, 0, -1, 0, -1, 0, 1, 0, rep(0, 4))
  ))
  list(each = columns(contrasts, adjust = "none"), joint = test(contrasts, joint = TRUE)$p.value)
}
lift <- function(grid) {
  means <- setNames(predict(grid), c("a", "b", "c", "d"))
  unname(unlist(deltaMethod(means, "b / a - 1", vcov. = unname(vcov(grid)))[1:2]))
}

answers <- function(model, covariance) {
  means <- function(...) suppressMessages(emmeans(model, ..., vcov. = covariance))
  pairs <- contrast(means("g"), later)
  averaged <- t(sapply(levels(d$g), function(level) {
    colMeans(model.matrix(delete.response(terms(model)), transform(d, g = factor(level, levels(d$g)))))
  }))
  coefficients <- setNames(coef(model), paste0("b", seq_along(coef(model))))
  at <- function(name) paste0("b", match(name, names(coef(model))))
  delta <- function(text) unname(unlist(deltaMethod(coefficients, text, vcov. = unname(covariance))[1:2]))
  list(
    balanced = columns(means("g")),
    by_h = columns(means(~ h | g)),
    at_x = columns(means(~ x | g, at = list(x = c(1, 2.5), h = "q"))),
    of_x = columns(means("x", at = list(x = c(1, 2.5)))),
    averaged = list(estimate = as.vector(averaged %*% coef(model)),
                    std_error = unname(sqrt(diag(averaged %*% covariance %*% t(averaged))))),
    unadjusted = columns(pairs, adjust = "none"),
    holm = columns(pairs, adjust = "holm"),
    tukey = simultaneous(pairs),
    dunnett = simultaneous(contrast(means("g"), "trt.vs.ctrl", ref = 2)),
    dunnett_in_q = simultaneous(contrast(means("g", at = list(h = "q")), "trt.vs.ctrl", ref = 1)),
    slopes = columns(emtrends(model, "g", "x", at = list(x = 2), delta.var = 1e-7, vcov. = covariance)),
    custom = custom(means(~ g * h)),
    lift = lift(means("g")),
    peak = delta(sprintf("-%s / (2 * %s)", at("x"), at("I(x^2)"))),
    growth = delta(sprintf("100 * (exp(%s - %s) - 1)", at("gb"), at("gc")))
  )
}

formula <- y ~ g * h + g * x + I(x^2)
plain <- lm(formula, d)
weighted <- lm(formula, d, weights = w)
mixed <- lmer(y ~ g * h + x + (1 | site), d, control = lmerControl(optCtrl = list(xtol_abs = 1e-12, ftol_abs = 1e-14)))
of_mixed <- suppressMessages(emmeans(mixed, "g", lmer.df = "satterthwaite"))
write_json(list(
  cells = custom(emmeans(lm(y ~ g * h, d), ~ g * h)),
  plain = answers(plain, vcov(plain)),
  weighted = answers(weighted, vcov(weighted)),
  robust = answers(weighted, vcovHC(weighted, "HC3")),
  mixed = list(custom = custom(emmeans(mixed, ~ g * h, lmer.df = "satterthwaite")),
               balanced = columns(of_mixed), unadjusted = columns(contrast(of_mixed, later), adjust = "none"))
), "r_questions.json", digits = NA, auto_unbox = TRUE)
