# R's side of groups.py, resistant.py and correlated.py:
# Rscript groups.R PACKAGE FORMULA FOLDER [CLUSTER], where FOLDER has a file a column.
# For each line of input, it fits once and writes the seconds and then the slopes.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
formula <- as.formula(arguments[2])

column <- function(path) {
  kind <- tools::file_ext(path)
  if (kind == "text") readLines(path) else readBin(path, kind, file.size(path))
}
paths <- list.files(arguments[3], full.names = TRUE)
data <- as.data.frame(setNames(lapply(paths, column), tools::file_path_sans_ext(basename(paths))))

errors <- if (is.na(arguments[4])) "iid" else as.formula(paste("~", arguments[4]))

fit <- switch(arguments[1],
  fixest = function() {
    model <- feols(formula, data, vcov = errors, lean = TRUE, nthreads = 0, notes = FALSE)  # 0 is every core
    se(model)
    coef(model)
  },
  lme4 = function() fixef(lmer(formula, data))[-1],
  robustbase = function() coef(lmrob(formula, data))[-1],
  nlme = function() coef(gls(formula, data, corAR1(form = ~ t | id)))[-1],
  mmrm = function() {
    model <- mmrm(update(formula, . ~ . + us(visit | id)), transform(data, visit = factor(visit), id = factor(id)))
    sort(coef(summary(model))[-1, 1])  # with Satterthwaite's df, its quickest
  }
)

input <- file("stdin", "r")
cat("ready\n")
while (length(readLines(input, 1))) {
  seconds <- system.time(slopes <- fit())[["elapsed"]]
  cat(sprintf("%.17g", c(seconds, slopes)), "\n")
}
