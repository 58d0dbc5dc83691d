# Writes survey.csv, and r_survey.json: what R's survey makes of it. Run it from this folder.
suppressMessages({ library(survey); library(jsonlite) })
set.seed(27)
units <- c(2, 2, 3, 4, 5, 2, 6)  # in each stratum, numbered from 1 in all of them
d <- data.frame(stratum = rep(letters[1:7], units), psu = sequence(units))
d$shared <- rnorm(nrow(d))
d <- d[sample(rep(seq_len(nrow(d)), sample(6:14, nrow(d), TRUE))), ]
n <- nrow(d)
d$x <- round(rnorm(n, 2) + d$shared / 2, 3)
d$g <- factor(sample(c("p", "q", "r"), n, TRUE))
d$y <- round(10 + d$x * (1 + (d$g == "q")) + match(d$stratum, letters) + d$shared + rnorm(n), 3)
d$w <- round(1000 * exp(rnorm(n, sd = 0.3) - d$x / 5), 1)
d$gappy <- ifelse(runif(n) < 0.1 | (d$stratum == "d" & d$psu == 2), NA, d$x)
d$some_zero <- ifelse(runif(n) < 0.1 | (d$stratum == "e" & d$psu == 1), 0, d$w)
d$shared <- NULL
write.csv(d, "survey.csv", row.names = FALSE, quote = FALSE, na = "")
d$one <- 1

design_of <- function(weights = NULL, strata = NULL, cluster = NULL) {
  side <- function(name, otherwise) if (is.null(name)) otherwise else reformulate(name)
  svydesign(side(cluster, ~1), strata = side(strata, NULL), weights = side(weights, ~one),
            data = d, nest = TRUE)
}
designs <- list(
  list(weights = "w"), list(strata = "stratum"), list(weights = "w", strata = "stratum"),
  list(weights = "w", cluster = "psu"), list(strata = "stratum", cluster = "psu"),
  list(weights = "w", strata = "stratum", cluster = "psu"),
  list(weights = "some_zero", strata = "stratum", cluster = "psu")
)
models <- list(
  list(formula = "y ~ x + g"),
  list(formula = "y ~ gappy + g"),
  list(formula = "y ~ x + g", subset = "(psu != 2) & (stratum != 'a')")
)
fits <- list()
for (given in designs) for (model in models) {
  whole <- do.call(design_of, given)
  part <- if (is.null(model$subset)) whole else whole[eval(str2lang(model$subset), d), ]
  m <- suppressWarnings(svyglm(as.formula(model$formula), part))
  fits[[length(fits) + 1]] <- list(arguments = c(given, model), coef = as.list(coef(m)),
                                   covariance = unname(vcov(m)))
}

design <- design_of("w", "stratum", "psu")
answer <- function(result) list(estimate = unname(coef(result)), std_error = unname(c(SE(result))))
m <- svyglm(y ~ x * g, design)
average <- function(data) colSums(model.matrix(~ x * g, data) * d$w) / sum(d$w)
at <- function(level) average(transform(d, g = factor(level, levels(d$g))))
margins <- lapply(c(p = "p", q = "q", r = "r"), at)
slope <- average(transform(d, x = x + 1)) - average(d)
write(toJSON(list(
  fits = fits,
  df = degf(design),
  mean = answer(svymean(~y, design)),
  by = answer(svyby(~y, ~g, design, svymean)),
  margins = answer(svycontrast(m, margins)),
  effects = answer(svycontrast(m, list(x = slope, q = margins$q - margins$p, r = margins$r - margins$p))),
  wald = c(regTermTest(m, ~ x:g)$Ftest)
), digits = I(13), auto_unbox = TRUE), "r_survey.json")
