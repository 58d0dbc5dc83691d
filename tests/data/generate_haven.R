# Writes one small table as Stata, SPSS and SAS files. Run it from the project's root.
library(haven)

dir.create("tests/data/haven", showWarnings = FALSE)
gaps <- function(suffix) file.path("tests/data/haven", paste0("gaps.", suffix))
day <- as.Date(c("1959-12-31", "2024-02-29", NA, "1960-01-01", "2000-01-01"))
moment <- as.POSIXct(paste(day, "12:30:15"), format = "%F %T", tz = "UTC")
rows <- function(income, vote) tibble::tibble(income, vote, day, moment)

write_dta(rows(
  c(10.5, tagged_na("a"), 30, tagged_na("z"), NA),
  labelled(c(1, 2, tagged_na("a"), 1, 2), c(yes = 1, no = 2, refused = tagged_na("a")))
), gaps("dta"))

write_sav(rows(
  labelled_spss(c(10.5, -9, 30, 998, NA), na_values = -9, na_range = c(990, 999)),
  labelled_spss(c(1, 2, 9, 1, 2), c(yes = 1, no = 2, refused = 9), na_values = 9)
), gaps("sav"))

sas <- rows(
  c(10.5, tagged_na("A"), 30, tagged_na("Z"), NA),
  structure(c(1, 2, tagged_na("A"), 1, 2), format.sas = "VOTE")
)
write_xpt(sas, gaps("xpt"))
write_sas(sas, gaps("sas7bdat"))
