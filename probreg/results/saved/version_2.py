"""From format 2, which had no groups, to format 3."""

from probreg.fields import Saved


def migrated(kind: str, old: Saved) -> Saved:
    match kind:
        case "fit":
            return _fit(old)
        case "multi":
            return old | {"fits": list(map(_fit, old["fits"]))}
        case "posterior":
            return _posterior(old)
        case "penalised":
            return old | {"estimate": _rows(old["estimate"])}
        case "descent":
            return _rows(old)
    raise LookupError(kind)


def _fit(old: Saved) -> Saved:
    robust = old["facts"]["robust"]
    return old | {
        "estimate": _rows(old["estimate"]) | {"groups": None},
        "covariance": _covariance(old["covariance"]),
        "facts": old["facts"]
        | {
            "robust": robust and _covariance(robust),
            "heterogeneity": None,
            "smearing": None,
            "closing": None,
        },
    }


def _posterior(old: Saved) -> Saved:
    return old | {
        "fit": _fit(old["fit"]),
        "settings": old["settings"] | {"groups": None, "excess": None},
        "draws": old["draws"] | {"roots": None},
        "group_likelihood": None,
    }


def _rows(old: Saved) -> Saved:
    return old | {
        "recipe": old["recipe"] | {"groupings": [], "dtypes": {}},
        "row_counts": old["row_counts"] | {"alone": 0},
    }


def _covariance(old: Saved) -> Saved:
    return old | {"is_leverage_approximate": False}
