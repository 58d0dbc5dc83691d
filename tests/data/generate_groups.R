# Writes grouped.csv, studies.csv and r_groups.json: lme4, lmerTest, nlme, metafor and clubSandwich
# on seeded data. Run it from this folder.
suppressMessages({
  library(nlme); library(lmerTest); library(metafor); library(clubSandwich); library(jsonlite)
})
set.seed(15)

kept <- function(data, path) {
  write.csv(rapply(data, round, "numeric", how = "replace", digits = 4), path, row.names = FALSE, quote = FALSE)
  read.csv(path, stringsAsFactors = TRUE)
}
label <- function(prefix, codes) factor(sprintf("%s%02d", prefix, codes))
effect <- function(group, sd = 1) rnorm(nlevels(group), sd = sd)[group]

# g is balanced, u has groups of one row, c lies in b and b in a, and h and k cross them all.
n <- 288
row <- seq_len(n) - 1
d <- data.frame(
  g = label("g", row %/% 12), u = label("u", rep(1:30, c(rep(1, 8), 2:20, 21, 22, 28))),
  five = label("p", rep(1:5, c(9, 30, 54, 75, 120))),
  a = label("a", row %/% 36), b = label("b", row %/% 12 %% 3), c = label("c", sample(3, n, TRUE)),
  h = label("h", sample(14, n, TRUE)), k = label("k", sample(6, n, TRUE)),
  f = factor(sample(c("a", "b", "c"), n, TRUE)), z = rnorm(n), w = runif(n, 0.3, 3), s = runif(n, 0.5, 4)
)
d$x <- rnorm(n) + effect(d$g, 0.5)
base <- with(d, 2 + x - 0.5 * z + c(0, 0.3, 0.6)[f])
line <- function(group) { shared <- effect(group); shared + (0.3 * shared + effect(group, 0.7)) * d$x }
# Noise with no trace of g's intercepts or slopes puts the optimum on the boundary.
within_g <- function() resid(lm(rnorm(n) ~ g * x, d))
d <- transform(d,
  y = base + line(g) + rnorm(n),
  y_factor = base + effect(g) + effect(g:f, 0.9) + rnorm(n, sd = 0.6),
  y_uneven = base + line(u) + rnorm(n),
  y_five = base + line(five) + rnorm(n),
  y_nested = base + effect(a, 1.5) + effect(a:b) + effect(a:b:c, 0.7) + rnorm(n),
  y_crossed = base + line(g) + line(h) + effect(k, 0.6) + rnorm(n),
  y_weighted = base + line(g) + effect(h, 0.6) + rnorm(n) / sqrt(w),
  y_zero = base + within_g(),
  y_plus = base + effect(g) * (1 + 0.5 * x) + within_g(),
  y_minus = base + effect(g) * (1 - 0.5 * x) + within_g(),
  y_apart = base + effect(g, 1000) + rnorm(n),
  y_spread = base + line(g) + rnorm(n) * s / 2 * c(1, 1.5, 0.7)[f]
)
d <- kept(d[sample(n), ], "grouped.csv")
first <- 1:12
groupings <- c("g", "u", "five", "a", "b", "c", "h", "k")

ours <- function(names) sub("^f([bc])$", "f[T.\\1]", sub("(Intercept)", "Intercept", names, fixed = TRUE))
named <- function(values, names = base::names(values)) as.list(setNames(as.vector(values), ours(names)))
framed <- function(values) {
  list(index = I(ours(rownames(values))), columns = I(ours(colnames(values))), data = unname(as.matrix(values)))
}
methods <- c(REML = "REML", ML = "ML")

# ---- lme4 and lmerTest ----

optimisers <- list(
  lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e5), check.conv.singular = "ignore"),
  lmerControl("nloptwrap", optCtrl = list(xtol_abs = 1e-12, xtol_rel = 1e-12, ftol_abs = 0, maxeval = 1e5),
              check.conv.singular = "ignore")
)
best_lmer <- function(formula, weighted, method) {
  fits <- lapply(optimisers, function(control) do.call(lmer, list(
    as.formula(formula), d, REML = method == "REML", weights = if (weighted) d$w, control = control
  )))
  theta <- lapply(fits, getME, "theta")
  stopifnot(max(abs(theta[[1]] - theta[[2]])) < 3e-5 * max(1, theta[[1]]))
  fits[[which.max(sapply(fits, logLik))]]
}

# lme4 lists the two terms of (1 | g) + (0 + x | g) apart.
group_covs <- function(m) {
  lapply(split(unclass(VarCorr(m)), names(getME(m, "cnms"))), function(blocks) {
    terms <- unlist(lapply(blocks, rownames), use.names = FALSE)
    framed(`dimnames<-`(as.matrix(Matrix::bdiag(blocks)), list(terms, terms)))
  })
}

mixed <- function(formula, written = formula, weighted = FALSE, singular = FALSE) {
  fits <- lapply(methods, function(method) best_lmer(written, weighted, method))
  answers <- lapply(fits, function(m) {
    stopifnot(isSingular(m) == singular)
    table <- coef(summary(m))
    unseen <- replace(d[first, ], groupings, "new")
    test <- anova(m, type = 3)["f", ]
    list(
      params = named(table[, 1]), bse = named(table[, 2]), df = named(table[, "df"]), sigma = sigma(m),
      group_cov = group_covs(m), group_effects = lapply(ranef(m), framed),
      leverage = unname(hatvalues(m)[first]), known = unname(predict(m, d[first, ])),
      new = unname(predict(m, unseen, allow.new.levels = TRUE)),
      factor_test = list(statistic = test$`F value`, df = test$NumDF, df_denom = test$DenDF)
    )
  })
  c(list(formula = formula, weights = if (weighted) "w", llf = as.numeric(logLik(fits$ML)),
         reml_criterion = REMLcrit(fits$REML)), answers)
}
model <- function(response, groups) paste(response, "~ f + x + z +", groups)

results <- list(lmer = list(
  intercept = mixed(model("y", "(1 | g)")),
  slope = mixed(model("y", "(1 + x | g)")),
  slope_alone = mixed(model("y", "(0 + x | g)")),
  uncorrelated = mixed(model("y", "(1 | g) + (0 + x | g)")),
  factor_slope = mixed(model("y_factor", "(1 + f | g)")),
  uneven_intercept = mixed(model("y_uneven", "(1 | u)")),
  uneven_slope = mixed(model("y_uneven", "(1 + x | u)")),
  five_intercept = mixed(model("y_five", "(1 | five)")),
  five_slope = mixed(model("y_five", "(1 + x | five)")),
  # Spelt out for lme4, which would name the inner group b:a.
  nested = mixed(model("y_nested", "(1 | a/b)"), model("y_nested", "(1 | a) + (1 | a:b)")),
  nested_thrice = mixed(model("y_nested", "(1 | a/b/c)"), model("y_nested", "(1 | a) + (1 | a:b) + (1 | a:b:c)")),
  crossed = mixed(model("y_crossed", "(1 | g) + (1 | h)")),
  crossed_thrice = mixed(model("y_crossed", "(1 | g) + (1 | h) + (1 | k)")),
  crossed_slopes = mixed(model("y_crossed", "(1 + x | g) + (1 + x | h)")),
  weighted_intercept = mixed(model("y_weighted", "(1 | g)"), weighted = TRUE),
  weighted_slope = mixed(model("y_weighted", "(1 + x | g)"), weighted = TRUE),
  weighted_crossed = mixed(model("y_weighted", "(1 + x | g) + (1 | h)"), weighted = TRUE),
  zero_variance = mixed(model("y_zero", "(1 | g)"), singular = TRUE),
  one_variance_zero = mixed(model("y_zero", "(1 | g) + (1 | f:k)"), singular = TRUE),
  correlation_plus = mixed(model("y_plus", "(1 + x | g)"), singular = TRUE),
  correlation_minus = mixed(model("y_minus", "(1 + x | g)"), singular = TRUE),
  far_apart = mixed(model("y_apart", "(1 | g)"))
))
# lmerTest's differenced Hessian has three digits here. As the groups move apart, the intercept's df
# tend to those of the mean of the groups' means, and at this distance are within 1e-5 of them.
results$lmer$far_apart$REML$df$Intercept <- nlevels(d$g) - 1
results$lmer$far_apart$ML$df$Intercept <- nlevels(d$g)

# ---- clubSandwich: CR2 on the model multiplied through by V^(-1/2), and on the lmer fit itself ----

club <- function(formula, cluster, weighted = FALSE) {
  m <- best_lmer(formula, weighted, "REML")
  v <- as.matrix(Matrix::crossprod(getME(m, "A"))) + diag(1 / weights(m))
  root <- with(eigen(v, symmetric = TRUE), vectors %*% (t(vectors) / sqrt(values)))
  whitened <- lm(root %*% getME(m, "y") ~ 0 + I(root %*% getME(m, "X")))
  tested <- function(fit) {
    t <- coef_test(fit, vcovCR(fit, d[[cluster]], type = "CR2"), test = "Satterthwaite")
    lapply(list(params = t$beta, bse = t$SE, df = t$df_Satt), named, names(fixef(m)))
  }
  # clubSandwich takes no lmer fit with weights.
  list(formula = formula, cluster = cluster, weights = if (weighted) "w", whitened = tested(whitened),
       on_lmer = if (!weighted) tested(as(m, "lmerMod")))
}
results$club <- list(
  intercept = club(model("y", "(1 | g)"), "g"),
  slope = club(model("y", "(1 + x | g)"), "g"),
  uneven = club(model("y_uneven", "(1 + x | u)"), "u"),
  five = club(model("y_five", "(1 | five)"), "five"),
  nested = club(model("y_nested", "(1 | a/b)"), "a"),
  outer = club(model("y", "(1 | g)"), "a"),
  weighted = club(model("y_weighted", "(1 + x | g)"), "g", weighted = TRUE)
)

# ---- nlme: a model of the variance beside one grouping ----

forms <- list("~ s" = varExp(form = ~s), "~ log(s)" = varPower(form = ~s), "~ f" = varIdent(form = ~ 1 | f))
spread <- function(formula, variance, fit, extras = function(m) NULL) {
  fits <- lapply(methods, fit)
  answers <- lapply(fits, function(m) {
    table <- coef(summary(m))
    slopes <- if (inherits(m, "gls")) c("fb", "fc", "x", "z") else rownames(table)
    c(list(params = named(table[slopes, 1]), bse = named(sqrt(diag(vcov(m)))[slopes]),
           known = as.vector(fitted(m))[first]), extras(m))
  })
  c(list(formula = formula, variance = variance, llf = as.numeric(logLik(fits$ML))), answers)
}
tight <- list(tolerance = 1e-12, msTol = 1e-14, maxIter = 500, msMaxIter = 500, opt = "optim")
results$nlme <- list()
for (variance in names(forms)) {
  for (terms in c("1", "1 + x")) {
    groups <- sprintf("(%s | g)", terms)
    results$nlme[[paste(groups, variance)]] <- spread(
      model("y_spread", groups), variance,
      function(method) lme(y_spread ~ f + x + z, d, as.formula(paste("~", terms, "| g")),
                           weights = forms[[variance]], method = method, control = do.call(lmeControl, tight)),
      function(m) list(group_cov = list(g = framed(unclass(getVarCov(m)))), group_effects = list(g = framed(ranef(m))))
    )
  }
  results$nlme[[paste("absorbed", variance)]] <- spread(
    "y_spread ~ f + x + z | g", variance,
    function(method) gls(y_spread ~ f + x + z + g, d, weights = forms[[variance]], method = method,
                         control = do.call(glsControl, tight))
  )
}

# ---- metafor: each row is one study for rma, and one outcome of a trial for rma.mv ----

k <- 40
studies <- data.frame(study = label("s", 1:k), trial = label("t", rep(1:12, c(1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 6))),
                      dose = runif(k, 0, 3), v = runif(k, 0.02, 0.3))
studies <- kept(transform(studies,
  outcome = label("o", ave(1:k, trial, FUN = seq_along)),
  y = 0.2 + 0.3 * dose + effect(trial, 0.5) + rnorm(k, sd = 0.4) + rnorm(k, sd = sqrt(v)),
  y_alike = 0.2 + rnorm(k, sd = 0.6 * sqrt(v))
), "studies.csv")

pooled <- function(m) {
  terms <- sub("intrcpt", "Intercept", rownames(m$beta))
  list(params = named(m$beta, terms), bse = named(m$se, terms),
       heterogeneity = list(q = m$QE, df = m$k - m$p, p_value = m$QEp))
}
meta <- function(formula) {
  fits <- lapply(c(methods, FE = "FE"), function(method) rma(
    as.formula(formula), v, data = studies, method = method, control = list(threshold = 1e-12, maxiter = 1000)
  ))
  answers <- lapply(fits, function(m) c(
    pooled(m), i_squared = m$I2 / 100, tau_squared = m$tau2, if (m$method != "FE") list(modes = ranef(m)$pred)
  ))
  c(list(formula = formula, llf = as.numeric(logLik(fits$ML))), answers)
}
results$rma <- list(plain = meta("y ~ 1"), moderator = meta("y ~ dose"), alike = meta("y_alike ~ 1"))
stopifnot(results$rma$alike$REML$tau_squared == 0)

multilevel <- function(formula) {
  fits <- lapply(methods, function(method) rma.mv(
    as.formula(formula), v, random = ~ 1 | trial/outcome, data = studies, method = method,
    control = list(optimizer = "optim", optmethod = "BFGS", reltol = 1e-15)
  ))
  answers <- lapply(fits, function(m) c(pooled(m), list(variances = named(m$sigma2, c("trial", "trial:outcome")))))
  c(list(formula = formula, llf = as.numeric(logLik(fits$ML))), answers)
}
results$rma_mv <- list(plain = multilevel("y ~ 1"), moderator = multilevel("y ~ dose"))

write(toJSON(results, digits = I(17), auto_unbox = TRUE, null = "null"), "r_groups.json")
