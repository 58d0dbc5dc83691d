"""Writes the simulated data of the manual's examples. Run it from the root of a clone."""

import numpy as np
import pandas as pd


def wages(random, rows=600):
    schooling = random.integers(8, 21, rows)
    age = random.integers(20, 65, rows)
    industry = random.integers(12, size=rows)
    is_member = random.random(rows) < 0.15 + industry / 40
    log_wage = 0.3 + 0.07 * schooling + 0.07 * age - 0.0007 * age**2 + 0.12 * is_member
    log_wage += industry / 40 + random.normal(0, 0.35, rows)
    return {
        "wage": np.exp(log_wage).round(2),
        "schooling": schooling,
        "age": age,
        "union": np.where(is_member, "yes", "no"),
        "industry": industry + 1,
    }


def trial(random):
    arm = np.repeat(["placebo", "low", "medium", "high"], [30, 22, 20, 18])
    before = random.normal(150, 12, len(arm))
    drop = pd.Series(arm).map({"placebo": 0, "low": 2, "medium": 6, "high": 9}).to_numpy()
    after = 35 + 0.72 * before - drop + random.normal(0, 7, len(arm))
    return {"after": after.round(), "arm": arm, "before": before.round()}


def houses(random, rows=300):
    area = np.exp(random.normal(4.8, 0.35, rows)).round()
    age = random.integers(0, 90, rows)
    district = random.choice(["centre", "east", "harbour"], rows)
    premium = pd.Series(district).map({"centre": 0.25, "east": 0, "harbour": 0.4}).to_numpy()
    log_price = 8.6 + 0.85 * np.log(area) - 0.003 * age + premium + random.normal(0, 0.3, rows)
    return {
        "price": np.exp(log_price).round(-2).astype(int),
        "area": area,
        "age": age,
        "district": district,
    }


def schools(random, count=24):
    school = np.repeat(np.arange(count), random.integers(6, 31, count))
    hours = random.gamma(4, 1, len(school)).round(1)
    is_tutored = school % 2
    level, slope = random.normal(0, [[4], [0.8]], (2, count))
    score = 50 + 3 * is_tutored + level[school] + (2 + slope[school]) * hours
    return {
        "score": (score + random.normal(0, 6, len(school))).round(),
        "hours": hours,
        "tutoring": np.where(is_tutored, "yes", "no"),
        "school": [f"S{number + 1:02}" for number in school],
    }


if __name__ == "__main__":
    for make in (wages, trial, houses, schools):
        table = pd.DataFrame(make(np.random.default_rng(1)))
        table.to_csv(f"examples/data/{make.__name__}.csv", index=False, float_format="%g")
