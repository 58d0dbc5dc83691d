# Writes sample.csv, and r_results.json: what R makes of it. Run it from this folder.
suppressMessages({
  library(sandwich); library(lmtest); library(car); library(clubSandwich)
  library(nlme); library(emmeans); library(glmnet); library(jsonlite)
})
options(warn = -1)
set.seed(11)
n <- 120
d <- data.frame(
  x = round(rlnorm(n, 0, 0.6), 5), z = round(rnorm(n), 5), u = round(runif(n, 1, 5), 5),
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("p", "q"), n, TRUE),
  w = round(runif(n, 0.2, 3), 3), f = sample(1:3, n, TRUE),
  firm = sample(1:12, n, TRUE), year = sample(1:9, n, TRUE)
)
d$y <- round(4 + 2 * d$x - d$z + (d$g == "b") * d$x + rnorm(12)[d$firm] / 3 + rnorm(9)[d$year] / 3 + rnorm(n) * 0.7 * d$x, 5)
d$v <- round(d$z + 0.3 * d$y + rnorm(n), 5)
d$gap <- sample(c("", "x", "y", "g"), n, TRUE, c(0.88, 0.04, 0.04, 0.04))
write.csv(d, "sample.csv", row.names = FALSE, quote = FALSE)

formulas <- c("y ~ x", "y ~ x + z + g", "y ~ g * x", "y ~ g * h + log(x) + z + I(z**2)", "y ~ 0 + x + u")
named <- function(values) as.list(values)
column <- function(table, name) {
  table <- table[rownames(table) != "Residuals", , drop = FALSE]
  named(setNames(table[[name]], rownames(table)))
}
bp <- function(u, x) {  # lmtest mishandles weighted fits, so those take the definition
  aux <- lm(u ~ x)
  c(length(u) * summary(aux)$r.squared, aux$rank - 1)
}
squares <- function(x) do.call(cbind, c(list(x), lapply(seq_len(ncol(x)), function(j) x * x[, j])))

one <- function(formula, weighting, gaps) {
  data <- d
  if (gaps) for (name in c("x", "y", "g")) data[data$gap == name, name] <- NA
  data <- data[complete.cases(data[all.vars(as.formula(formula))]), ]
  if (weighting == "frequency") data <- data[rep(seq_len(nrow(data)), data$f), ]
  if (weighting != "relative") data$w <- 1
  m <- lm(as.formula(formula), data, weights = w)
  summed <- lm(as.formula(formula), data, weights = w, contrasts = if (length(m$xlevels)) lapply(m$xlevels, function(.) "contr.sum"))
  x <- model.matrix(m)
  root <- sqrt(data$w)
  scaled <- lm(I(data$y * root) ~ 0 + I(x * root))  # the model multiplied through by root(w)
  relabel <- function(v) matrix(v, ncol(x), dimnames = list(colnames(x), colnames(x)))
  v <- list(classical = vcov(m), HAC = NeweyWest(m, lag = 3, prewhite = FALSE, adjust = FALSE),
            cluster = vcovCL(m, data$firm, type = "HC1"),
            twoway = vcovCL(m, data[c("firm", "year")], type = "HC1"))
  for (type in paste0("HC", 0:4)) v[[type]] <- vcovHC(m, type)
  df <- list()
  for (type in c("robust", "CR2")) {
    cr <- vcovCR(scaled, if (type == "CR2") data$firm else seq_len(nrow(data)), type = "CR2")
    v[[type]] <- relabel(as.matrix(cr))
    df[[type]] <- coef_test(scaled, cr, test = "Satterthwaite")$df
  }
  new <- d[1:3, ]
  s <- summary(m)
  e <- resid(m) * root
  result <- list(
    formula = formula, weighting = weighting, gaps = gaps, names = colnames(x), params = unname(coef(m)),
    rsquared = s$r.squared, rsquared_adj = s$adj.r.squared, sigma = s$sigma, fvalue = unname(s$fstatistic[1]),
    llf = as.numeric(logLik(m)), nobs = nrow(data), sum_sq_1 = column(anova(lm(terms(as.formula(formula), keep.order = TRUE), data, weights = w)), "Sum Sq"),
    sum_sq_2 = column(Anova(m), "Sum Sq"), sum_sq_3 = column(Anova(summed, type = 3), "Sum Sq"),
    observation = unname(predict(m, new, interval = "prediction", weights = if (weighting == "relative") new$w else 1)),
    influence = unname(cbind(hatvalues(m), rstudent(m), cooks.distance(m), dffits(m))[1, ]),
    breusch_pagan = bp(e^2, x), white = bp(e^2, squares(x)), ljung_box = unname(Box.test(e, 10, "Ljung")$statistic),
    outlier = max(abs(rstudent(m)))
  )
  if (ncol(x) > 2) result$gvif <- named(if (is.matrix(g <- suppressMessages(vif(m)))) g[, 1] else g)
  if (weighting == "none") {
    test <- function(t) unname(c(t$statistic, t$p.value))
    result$lmtest <- list(
      breusch_pagan = test(bptest(m)), breusch_pagan_normal = test(bptest(m, studentize = FALSE)),
      goldfeld_quandt = test(gqtest(m, order.by = data$x, alternative = "two.sided")),
      reset = test(resettest(m)), durbin_watson = test(dwtest(m))
    )
    if (!"(Intercept)" %in% colnames(x)) result$lmtest[c("breusch_pagan", "breusch_pagan_normal")] <- NULL
  }
  rows <- model.matrix(delete.response(terms(m)), new, xlev = m$xlevels)
  result$covariances <- lapply(setNames(nm = names(v)), function(type) {
    list(bse = unname(sqrt(diag(v[[type]]))), df = df[[type]], mean_errors = unname(sqrt(diag(rows %*% v[[type]] %*% t(rows)))),
         anova = if (type != "twoway") column(suppressMessages(Anova(m, vcov. = v[[type]])), "F"),
         equal = linearHypothesis(m, c(1, -2, rep(0, ncol(x) - 2)), rhs = 1, vcov. = v[[type]])$F[2])
  })
  result
}
grid <- expand.grid(formula = formulas, weighting = c("none", "relative", "frequency"), gaps = c(FALSE, TRUE), stringsAsFactors = FALSE)
results <- list(grid = unname(Map(one, grid$formula, grid$weighting, grid$gaps)))

tight <- glsControl(tolerance = 1e-12, msTol = 1e-14, maxIter = 500, msMaxIter = 500, opt = "optim")
forms <- list("~ x" = varExp(form = ~x), "~ log(x)" = varPower(form = ~x), "~ g" = varIdent(form = ~ 1 | g),
              "~ log(x) + z" = varComb(varPower(form = ~x), varExp(form = ~z)), "mean" = varPower())
results$gls <- lapply(forms, function(form) {
  m <- gls(y ~ x + z, d, weights = form, method = "ML", control = tight)
  list(params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))), llf = as.numeric(logLik(m)),
       power = unname(coef(m$modelStruct$varStruct)))
})

m <- lm(y ~ g * x + log(u) + z + I(z^2), d)
frame <- function(table, estimate) { table <- as.data.frame(table); list(estimate = table[[estimate]], std_error = table$SE) }
means <- list(x = mean(d$x), u = 2, z = 0)
results$effects <- suppressMessages(list(
  x = frame(emtrends(m, ~1, "x", weights = "proportional"), "x.trend"),
  x_by_g = frame(emtrends(m, ~g, "x"), "x.trend"),
  g = frame(contrast(emmeans(m, ~g, at = means), "trt.vs.ctrl"), "estimate")
))

multi <- lm(cbind(y, v) ~ x + z + g, d)
results$resid_cov <- crossprod(resid(multi)) / multi$df.residual
results$manova <- lapply(c(pillai = "Pillai", wilks = "Wilks", hotelling_lawley = "Hotelling-Lawley", roy = "Roy"),
                         function(test) unname(summary(manova(multi), test = test)$stats[1:3, ]))
results$poly <- unname(coef(lm(y ~ poly(x, 4), d)))
results$small_dw <- dwtest(y ~ x + z, data = d[1:40, ])$p.value
results$nested <- anova(lm(y ~ x, d), lm(y ~ poly(x, 2) + g, d))$F[2]
x <- model.matrix(~ x + z + u + g, d)[, -1]
results$lasso <- lapply(list(none = rep(1, n), relative = d$w), function(w)
  unname(t(as.matrix(coef(glmnet(x, d$y, weights = w, lambda = c(0.5, 0.1, 0.01), thresh = 1e-20))))))
write(toJSON(results, digits = I(13), auto_unbox = TRUE, null = "null", na = "null"), "r_results.json")
