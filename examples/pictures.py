"""Draws the plots that the manual shows. Run it from the root of a clone."""

import probreg

engel = probreg.fit("foodexp ~ income", "examples/data/engel.csv", variance="auto")
engel.plot("fit").savefig("docs/fit.png", dpi=100)

formula = "log(wage) ~ schooling + age + I(age**2) + union"
wages = probreg.fit(formula, "examples/data/wages.csv", cov_type="robust")
wages.plot("fit", of="age", by="union", scale="original").savefig("docs/wages.png", dpi=100)
