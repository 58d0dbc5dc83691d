"""From format 3, which had no value labels, to format 4."""

from probreg.fields import Saved


def migrated(kind: str, old: Saved) -> Saved:
    match kind:
        case "fit":
            return _fit(old)
        case "multi":
            return old | {"fits": list(map(_fit, old["fits"]))}
        case "posterior":
            variance = old["settings"]["variance"]
            added = {"correlation": None, "is_prior_only": False}
            added["variance"] = variance and variance | {"is_chosen": False}
            return old | {
                "fit": _fit(old["fit"], old["group_likelihood"]),
                "settings": old["settings"] | added,
                "draws": old["draws"]
                | {"rho": None, "visits": None}
                | {"has_rival_line": False, "has_left_majority": False},
                "effects": None,
            }
        case "penalised":
            return old | {"spec": _spec(old), "estimate": _rows(old["estimate"]), "smearing": None}
        case "descent":
            return _rows(old) | {"smearing": None}
    raise LookupError(kind)


def _fit(old: Saved, likelihood: Saved | None = None) -> Saved:
    estimate: Saved = _rows(old["estimate"]) | {"kind": "least_squares"}
    if groups := estimate["groups"]:
        estimate["kind"] = "mixed" if "roots" in groups else "absorbed"
        moved = {"totals", "is_restricted", "covariance_noise"} & groups.keys()
        estimate |= {key: groups[key] for key in moved}
        estimate["groups"] = groups | {"likelihood": likelihood}
    facts = old["facts"] | {
        "lost_units": [],
        "error_intervals": None,
        "quantiles": None,
        "past": None,
        "unweighted_slopes": [],
    }
    return old | {"spec": _spec(old), "estimate": estimate, "facts": facts}


def _spec(old: Saved) -> Saved:
    return dict(old["spec"], correlation=None, resistant=False, strata=None)


def _rows(old: Saved) -> Saved:
    recipe = old["recipe"]
    added: Saved = {
        "codebooks": {},
        "survey": None,
        "rounds_dates": True,
        "correlation": None,
        "groupings": [grouping | {"widths": None} for grouping in recipe["groupings"]],
    }
    return old | {"recipe": recipe | added}
