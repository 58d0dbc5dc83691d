# Made-up panels with dropout, gaps and uneven times, and what nlme and pbkrtest fit to them.
# Run from the repository's root, and then generate_mmrm.R: Rscript tests/data/generate_correlated.R
suppressMessages({library(nlme); library(lme4); library(pbkrtest)})
set.seed(24)

d <- expand.grid(visit = 1:6, id = 1:60)
d$site <- (d$id - 1) %/% 10 + 1
d$arm <- c("a", "b", "c")[d$id %% 3 + 1]
d$base <- round(rnorm(60, 10, 2), 2)[d$id]
d$x <- round(runif(nrow(d), 1, 5), 2)
d$w <- round(runif(nrow(d), 0.5, 2), 2)
d$day <- round(d$visit * 7 + runif(nrow(d), -3, 3) * pi / 3, 6)
d$rater <- sample(8, nrow(d), TRUE)
e <- as.vector(replicate(60, arima.sim(list(ar = 0.6), 6))) * d$x^0.4
d$y <- round(5 + d$base / 2 + d$x + d$visit * (d$arm == "b") / 2 + rnorm(60, 0, 3)[d$id] +
             rnorm(60, 0, 0.6)[d$id] * d$visit + rnorm(6, 0, 2)[d$site] + e, 3)
d <- d[d$visit <= sample(c(3:6, 6, 6), 60, TRUE)[d$id] & runif(nrow(d)) > 0.1, ]
d <- d[sample(nrow(d)), ]
write.csv(d, "tests/data/panel.csv", row.names = FALSE, quote = FALSE)

s <- data.frame(t = 1:90, x = round(rnorm(90), 2))
s$y <- round(2 + s$t / 20 + s$x + as.vector(arima.sim(list(ar = -0.5), 90)), 3)
s <- s[-c(5, 20:22, 60), ]

d <- d[order(d$id, d$visit), ]
d$gaps <- d$day / median(unlist(tapply(d$day, d$id, diff)))
model <- y ~ base + x + arm * visit
steps <- corAR1(0.5, ~ visit | id)
tight <- glsControl(tolerance = 1e-12, msTol = 1e-12, maxIter = 500, msMaxIter = 500)
long <- lmeControl(msMaxIter = 500, msMaxEval = 2000, niterEM = 0)
fits <- function(method) list(
  series = gls(y ~ t + x, s, corAR1(-0.3, ~ t), method = method, control = tight),
  gaps = gls(model, d, steps, method = method, control = tight),
  uneven = gls(model, d, corCAR1(0.5, ~ gaps | id), method = method, control = tight),
  weights = gls(model, d, steps, varFixed(~ I(1 / w)), method = method, control = tight),
  variance = gls(model, d, steps, varPower(form = ~ x), method = method, control = tight),
  by_visit = gls(model, d, steps, varIdent(form = ~ 1 | visit), method = method, control = tight),
  intercepts = lme(model, d, ~ 1 | site, corAR1(0.5, ~ visit | site / id), method = method, control = long),
  slopes = lme(model, d, ~ x | site, corAR1(0.5, ~ visit | site / id), method = method, control = long),
  everything = lme(model, d, ~ 1 | id, corCAR1(0.5, ~ gaps | id), varPower(form = ~ x),
                   method = method, control = long),
  unstructured = gls(model, d, corSymm(form = ~ visit | id), varIdent(form = ~ 1 | visit),
                     method = method, control = glsControl(opt = "optim", msTol = 1e-15, msMaxIter = 5000)))
by_nlme <- function(fit) list(
  estimate = if (inherits(fit, "lme")) fixef(fit) else coef(fit), std_error = sqrt(diag(vcov(fit))),
  rho = coef(fit$modelStruct$corStruct, unconstrained = FALSE)[[1]], llf = as.numeric(logLik(fit)),
  parameters = attr(logLik(fit), "df"))

by_pbkrtest <- function(random) {
  control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12), check.conv.singular = "ignore")
  fit <- lmer(as.formula(paste("y ~ base + x + arm * visit +", random)), d, control = control)
  rows <- diag(length(fixef(fit)))
  joint <- KRmodcomp(fit, rows[grep(":", names(fixef(fit))), ])$test["Ftest", ]
  list(std_error = sqrt(diag(as.matrix(vcovAdj(fit)))), terms = names(fixef(fit)),
       df = apply(rows, 1, function(row) get_Lb_ddf(fit, row)), statistic = joint$stat, df_denom = joint$ddf)
}
random <- c("(1 | site)", "(visit | id)", "(1 | site) + (1 | id)", "(1 | id) + (1 | rater)")

jsonlite::write_json(list(
  series = as.list(s), terms = colnames(model.matrix(model, d)),
  REML = lapply(fits("REML"), by_nlme), ML = lapply(fits("ML"), by_nlme),
  pbkrtest = sapply(random, by_pbkrtest, simplify = FALSE)
), "tests/data/r_correlated.json", digits = 10, auto_unbox = TRUE)
