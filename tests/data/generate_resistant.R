# Writes r_resistant.json: simulated data, and robustbase on it. Run it from this folder.
suppressMessages({ library(robustbase); library(sandwich); library(jsonlite) })
set.seed(1)
n <- 90
d <- data.frame(
  x = round(rnorm(n), 3), z = round(runif(n, 1, 5), 3), g = rep(c("a", "b", "c"), n / 3),
  firm = rep(1:15, each = 6), w = round(runif(n, 0.5, 4), 2), f = sample(1:3, n, TRUE)
)
line <- 1 + 2 * d$x - d$z + 3 * (d$g == "b")
is_wild <- seq_len(n) %% 5 == 0
d$clean <- round(line + rnorm(n), 3)
d$uneven <- round(line + d$z * rnorm(n), 3)
d$skewed <- round(line + rlnorm(n), 3)
d$wild <- round(line + rnorm(n) + is_wild * rnorm(n, 12, 3), 3)
d$far <- d$x + 9 * is_wild

control <- lmrob.control(refine.tol = 1e-12, rel.tol = 1e-12, k.max = 5000, max.it = 5000)

answers <- function(formula, weighting = "none") {
  data <- if (weighting == "frequency") d[rep(seq_len(n), d$f), ] else d
  if (weighting != "relative") data$w <- 1
  m <- lmrob(as.formula(formula), data, weights = w, control = control)
  # The estimating equations' sandwiches, with the scale held fixed.
  x <- model.matrix(as.formula(formula), data) * sqrt(data$w)
  u <- residuals(m) * sqrt(data$w) / m$scale
  scores <- structure(list(x * m$scale * Mpsi(u, control$tuning.psi, "bisquare")), class = "scores")
  bread <- solve(crossprod(x * Mpsi(u, control$tuning.psi, "bisquare", 1), x))
  errors <- function(meat) unname(sqrt(diag(bread %*% meat %*% bread) * nrow(x)))
  list(
    formula = formula, weighting = weighting, names = names(coef(m)), params = unname(coef(m)),
    cov = unname(matrix(vcov(m), ncol(x))), scale = m$scale, row_weights = unname(m$rweights),
    rsquared = summary(m)$r.squared, rsquared_adj = summary(m)$adj.r.squared,
    hc0 = errors(meat(scores)),
    cluster = errors(meatCL(scores, data$firm, type = "HC1")),
    hac = errors(meatHAC(scores, weights = 1 - 0:3 / 4, prewhite = FALSE, adjust = FALSE))
  )
}
estfun.scores <- function(x, ...) x[[1]]
registerS3method("estfun", "scores", estfun.scores)

fits <- list(
  clean = answers("clean ~ g + x + z"),
  uneven = answers("uneven ~ g + x + z"),
  skewed = answers("skewed ~ g + x + z"),
  wild = answers("wild ~ g + x + z"),
  leverage = answers("clean ~ g + far + z"),
  no_intercept = answers("wild ~ 0 + x + z"),
  relative = answers("wild ~ g + x + z", "relative"),
  frequency = answers("wild ~ g + x + z", "frequency")
)
write_json(list(data = as.list(d), fits = fits), "r_resistant.json", digits = 12, auto_unbox = TRUE)
