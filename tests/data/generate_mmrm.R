# What mmrm fits to panel.csv. Run from the repository's root: Rscript tests/data/generate_mmrm.R
suppressMessages({library(mmrm); library(emmeans)})
d <- read.csv("tests/data/panel.csv")
d <- transform(d, visit = factor(visit), id = factor(id), arm = factor(arm))

answers <- function(structure, weights = NULL) {
  formula <- as.formula(sprintf("y ~ base + x + arm * visit + %s(visit | id)", structure))
  fit_by <- function(...) mmrm(formula, d, weights, optimizer = "nlminb", ...)
  adjusted <- fit_by(method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
  plain <- fit_by()
  robust <- fit_by(vcov = "Empirical-Bias-Reduced")
  interaction <- diag(length(coef(plain)))[grep(":", names(coef(plain))), ]
  columns <- function(fit) list(std_error = coef(summary(fit))[, 2], df = coef(summary(fit))[, 3])
  means <- as.data.frame(emmeans(adjusted, ~ arm | visit))
  list(terms = names(coef(plain)), estimate = coef(plain), covariance = unname(VarCorr(plain)),
       llf = as.numeric(logLik(fit_by(reml = FALSE))), `kenward-roger` = columns(adjusted),
       classical = columns(plain), robust = columns(robust), joint = df_md(adjusted, interaction),
       means = list(estimate = means$emmean, std_error = means$SE, df = means$df))
}

jsonlite::write_json(
  list(unstructured = answers("us"), weighted = answers("us", d$w), ar1 = answers("ar1")),
  "tests/data/r_mmrm.json", digits = 10, auto_unbox = TRUE)
