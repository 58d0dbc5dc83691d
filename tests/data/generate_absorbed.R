# Writes workers.csv and r_absorbed.json: fixest, and lm with dummies, on seeded data. Run it from
# this folder.
suppressMessages({ library(fixest); library(sandwich); library(jsonlite) })
setFixest_notes(FALSE)
set.seed(15)

label <- function(prefix, codes) factor(sprintf("%s%02d", prefix, codes))
effect <- function(group) rnorm(nlevels(group))[group]

# Workers lie in teams. No worker leaves an island, so worker + plant is in three pieces.
n <- 360
worker <- c(rep(1:60, 3), sample(60, n - 180, TRUE))
d <- data.frame(
  worker = label("w", worker), team = label("t", (worker - 1) %/% 4), island = label("i", (worker - 1) %/% 20),
  plant = label("p", (worker - 1) %/% 20 * 4 + sample(4, n, TRUE)), firm = label("f", sample(16, n, TRUE)),
  year = 2000 + sample(8, n, TRUE), region = label("r", sample(12, n, TRUE)), w = round(runif(n, 0.3, 3), 3),
  # Row 1 is alone in its seller. Without it row 2 is alone in its buyer, then row 3 in its seller.
  seller = label("s", c(91, 92, 92, 93, sample(40, n - 4, TRUE))),
  buyer = label("b", c(91, 91, 1, 2, sample(10, n - 4, TRUE)))
)
d$x <- round(with(d, rnorm(n) + effect(worker) + effect(firm) / 2), 4)
d$z <- round(with(d, rnorm(n) + x / 3 + effect(factor(year))), 4)
d$y <- round(with(d, 3 + x - z / 2 + effect(worker) + effect(firm) + effect(factor(year)) + effect(plant) +
                       effect(region) * x / 3 + rnorm(n) * (1 + abs(z) / 2)), 4)
write.csv(d[sample(n), ], "workers.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("workers.csv", stringsAsFactors = TRUE)
first <- 1:12

# Each one-way term, the intersection's too, has its own G/(G - 1). fixest's default gives all the least G's.
own_g <- ssc(G.df = "conventional")
errors <- function(v) sqrt(diag(v))[c("x", "z")]
close <- function(a, b) isTRUE(all.equal(a, b, tolerance = 1e-10, check.attributes = FALSE))

absorbed <- function(groups, clusters, weighted = FALSE) {
  d$weight <- if (weighted) d$w else 1
  m <- feols(as.formula(paste("y ~ x + z |", gsub(":", "^", groups))), d, weights = if (weighted) ~w,
             fixef.rm = "singleton", fixef.tol = 1e-11, fixef.iter = 1e5)
  rows <- d[obs(m), ]
  dummies <- do.call(cbind, lapply(m$fixef_id, function(id) outer(id, unique(id), "==") + 0))
  dummies <- with(qr(dummies), dummies[, pivot[seq_len(rank)]])
  full <- lm(y ~ 0 + x + z + dummies, rows, weights = weight)
  stopifnot(close(coef(m), coef(full)[1:2]), close(resid(m), resid(full)))

  # fixest takes one redundant level for each grouping after the first, which can be too few.
  counts_rank <- degrees_freedom(m, "k", vcov = "iid") == full$rank
  bse <- list(classical = errors(vcov(full)))
  for (type in c("HC1", "HC2", "HC3")) bse[[type]] <- errors(vcovHC(full, type))
  if (counts_rank) {
    by_fixest <- list(classical = errors(vcov(m, "iid")), HC1 = errors(vcov(m, "hetero")))
    stopifnot(close(by_fixest, bse[1:2]))
    bse[1:2] <- by_fixest
  }
  clustered <- lapply(clusters, function(cluster) {
    # Given the name of a grouping, fixest looks for no other grouping inside it. Given values, it does.
    v <- vcov(m, cluster = unname(as.list(d[cluster])), ssc = own_g, vcov_fix = FALSE, attr = TRUE)
    stopifnot(all(eigen(v)$values > 0))
    list(cluster = I(cluster), bse = errors(v), parameters = attr(v, "df.K"), df = attr(v, "df.t"))
  })
  list(
    formula = paste("y ~ x + z |", groups), weights = if (weighted) "w", fixest_counts_rank = counts_rank,
    params = coef(m), bse = bse, clustered = clustered, nobs = nobs(m), df_resid = full$df.residual,
    rsquared = unname(r2(m, "r2")), rsquared_within = unname(r2(m, "wr2")), sigma = sigma(full),
    # With weights, fixest's likelihood is not that of N(Xb, sigma^2/w). lm's is.
    llf = as.numeric(logLik(full)), fixest_llf = as.numeric(logLik(m)),
    rows = obs(m)[first] - 1, leverage = unname(hatvalues(full)[first]), known = fitted(m)[first]
  )
}

usual <- list("worker", "team", "region", c("worker", "year"), c("team", "region"))
results <- list(
  one = absorbed("worker", usual),
  two = absorbed("worker + year", usual),
  three = absorbed("worker + firm + year", usual),
  interacted = absorbed("island:year", list("island", "worker", c("worker", "year"))),
  interacted_and_plain = absorbed("firm + island:year", list("firm", "region")),
  singletons = absorbed("seller + buyer", list("seller", "region", c("seller", "buyer"))),
  interacted_singletons = absorbed("firm:year", list("firm", "region")),
  weighted_one = absorbed("worker", usual, weighted = TRUE),
  weighted_three = absorbed("worker + firm + year", usual, weighted = TRUE),
  weighted_singletons = absorbed("seller + buyer", list("seller", "region"), weighted = TRUE),
  # Clustered only where every grouping lies in the clusters, so that fixest's count plays no part.
  nested = absorbed("worker + team", list("team")),
  nested_and_crossed = absorbed("worker + team + year", list()),
  disconnected = absorbed("worker + plant", list("island")),
  disconnected_three = absorbed("worker + plant + year", list()),
  overlapping = absorbed("worker + island:year + year", list())
)
write(toJSON(results, digits = I(17), auto_unbox = TRUE, null = "null"), "r_absorbed.json")
