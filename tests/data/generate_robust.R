# Writes r_robust.json: clubSandwich, nlme and sandwich on sample.csv. Run it from this folder.
suppressMessages({ library(sandwich); library(clubSandwich); library(nlme); library(jsonlite) })
options(warn = -1)
d <- read.csv("sample.csv", stringsAsFactors = TRUE)
d$row <- seq_len(nrow(d))
weightings <- c("none", "relative", "frequency")

weighed <- function(weighting) {
  data <- if (weighting == "frequency") d[rep(d$row, d$f), ] else d
  if (weighting != "relative") data$w <- 1
  data$row <- seq_len(nrow(data))
  data
}

# CR2 on the model multiplied through by root(w). Each question is a matrix of linear forms.
club <- function(x, data, cluster) {
  x <- x * sqrt(data$w)
  m <- lm(I(data$y * sqrt(data$w)) ~ 0 + x)
  v <- vcovCR(m, data[[cluster]], type = "CR2")
  list(
    x = x,
    contrasts = function(forms) {
      rownames(forms) <- seq_len(nrow(forms))
      t <- linear_contrast(m, v, forms, test = "Satterthwaite")
      list(estimate = t$Est, std_error = t$SE, df = t$df, lower = t$CI_L, upper = t$CI_U)
    },
    joint = function(forms) {
      t <- Wald_test(m, unname(forms), v, test = "HTZ")
      list(statistic = t$Fstat, df = t$df_num, df_denom = t$df_denom, p_value = t$p_val)
    }
  )
}

# The forms whose classical test is that of adding the columns `own` to the columns `base`.
added <- function(x, own, base) {
  crossprod(qr.Q(qr(qr.resid(qr(x[, base, drop = FALSE]), x[, own, drop = FALSE]))), x)
}

interacted <- function(weighting, cluster) {
  data <- weighed(weighting)
  formula <- ~ z + g * x
  design <- function(rows, ...) model.matrix(formula, replace(rows, names(list(...)), list(...)))
  plain <- design(data)
  fit <- club(plain, data, cluster)
  unit <- diag(ncol(plain))
  term <- attr(plain, "assign")
  terms <- setNames(1:4, c("z", "g", "x", "g:x"))
  at <- function(level) colMeans(design(data, g = factor(level, levels(d$g))))
  slope <- colMeans(design(data, x = 1) - design(data, x = 0))
  summed <- club(model.matrix(formula, data, list(g = "contr.sum")), data, cluster)
  list(
    weighting = weighting, cluster = cluster,
    effects = fit$contrasts(rbind(slope, at("b") - at("a"), at("c") - at("a"))),
    means = fit$contrasts(design(d[1:5, ])),
    tests = list(
      "x + 2*z = 0" = fit$joint(t(unit[5, ] + 2 * unit[2, ])),
      "g[T.b] = g[T.c], x + 2*z = 0" = fit$joint(rbind(unit[3, ] - unit[4, ], unit[5, ] + 2 * unit[2, ])),
      "g" = fit$joint(unit[term %in% c(2, 4), ])
    ),
    slopes = fit$joint(unit[-1, ]),
    beyond_a_sum = fit$joint(rbind(unit[term %in% c(2, 4), ], unit[5, ] - unit[2, ])),
    anova = list(
      lapply(terms, function(k) fit$joint(added(fit$x, term == k, term < k))),
      lapply(terms, function(k) fit$joint(added(fit$x, term == k, !term %in% c(k, if (k > 1) 4)))),
      lapply(terms, function(k) summed$joint(unit[term == k, , drop = FALSE]))
    )
  )
}
grid <- expand.grid(weighting = weightings, cluster = c("row", "firm"), stringsAsFactors = FALSE)
results <- list(club = unname(Map(interacted, grid$weighting, grid$cluster)))

# A dummy for each cluster gives each a direction of leverage 1.
results$within <- lapply(setNames(nm = weightings), function(weighting) {
  data <- weighed(weighting)
  x <- model.matrix(~ x + z + factor(firm), data)
  fit <- club(x, data, "firm")
  slopes <- diag(ncol(x))[2:3, ]
  list(slopes = fit$contrasts(slopes), both = fit$joint(slopes))
})

tight <- glsControl(tolerance = 1e-12, msTol = 1e-14, maxIter = 500, msMaxIter = 500, opt = "optim")
forms <- list("~ x" = varExp(form = ~x), "~ log(x)" = varPower(form = ~x), "~ g" = varIdent(form = ~ 1 | g),
              "~ log(x) + z" = varComb(varPower(form = ~x), varExp(form = ~z)), "mean" = varPower())
results$gls <- lapply(c(ML = "ML", REML = "REML"), function(method) lapply(forms, function(form) {
  m <- gls(y ~ x + z, d, weights = form, method = method, control = tight)
  sd <- unname(attr(resid(m), "std"))
  list(params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))), llf = as.numeric(logLik(m)),
       log_variance = 2 * log(sd), fitted = as.vector(fitted(m)))
}))

grid <- expand.grid(weighting = weightings, lags = c(0, 1, 3), stringsAsFactors = FALSE)
results$panel <- unname(Map(function(weighting, lags) {
  data <- weighed(weighting)
  m <- lm(y ~ x + z + u, data, weights = w)
  v <- vcovPL(m, cluster = data$firm, order.by = data$year, lag = lags, adjust = FALSE)
  list(weighting = weighting, lags = lags, covariance = unname(v))
}, grid$weighting, grid$lags))
write(toJSON(results, digits = I(13), auto_unbox = TRUE), "r_robust.json")
