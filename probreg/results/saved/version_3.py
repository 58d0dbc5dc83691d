"""From format 3 to format 4."""

from probreg.fields import Saved


def migrated(kind: str, old: Saved) -> Saved:
    match kind:
        case "fit":
            return _fit(old)
        case "multi":
            return old | {"fits": list(map(_fit, old["fits"]))}
        case "posterior":
            return old | {"fit": _fit(old["fit"])}
        case "penalised" | "descent":
            return old | {"smearing": None}
    raise LookupError(kind)


def _fit(old: Saved) -> Saved:
    return old | {"facts": old["facts"] | {"lost_units": []}}
