# Made-up designs with more random effects than rows, and what nlme, lmerTest and metafor fit to them.
# Run from the repository's root: Rscript tests/data/generate_sparse_groups.R
suppressMessages({library(nlme); library(lmerTest); library(metafor)})
set.seed(22)

waves <- data.frame(id = c(rep(1:30, each = 4), 31:100), t = c(rep(0:3, 30), rep(0, 70)))
waves$y <- round(rnorm(100, 0, 2)[waves$id] + rnorm(100, 0.5, 0.7)[waves$id] * waves$t + rnorm(190), 3)
by_nlme <- lme(y ~ t, random = ~ t | id, data = waves)
by_lmer <- lmer(y ~ t + (t | id), waves, control = lmerControl(
  check.nobs.vs.nRE = "ignore", optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12)))

studies <- data.frame(study = 1:36, grp = rep(c("a", "b", "c"), 12), vi = round(runif(36, 0.02, 0.2), 3))
studies$yi <- round(rnorm(36, c(0, 0.5, 1), sqrt(studies$vi + c(0.1, 0.6, 0.3))), 3)
by_metafor <- rma.mv(yi, vi, mods = ~ 0 + grp, random = ~ grp | study, struct = "DIAG", data = studies,
                     control = list(rel.tol = 1e-10))

jsonlite::write_json(list(
  waves = list(
    data = as.list(waves), estimate = fixef(by_nlme), std_error = sqrt(diag(vcov(by_nlme))),
    sigma = sigma(by_nlme), covariance = matrix(getVarCov(by_nlme), 2), df = coef(summary(by_lmer))[, "df"]),
  studies = list(
    data = as.list(studies), estimate = coef(by_metafor), std_error = by_metafor$se, tau2 = by_metafor$tau2)
), "tests/data/r_sparse_groups.json", digits = 10, auto_unbox = TRUE)
