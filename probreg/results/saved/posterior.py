"""Every key of a saved posterior. To change one, raise the version and migrate the older files."""

from collections.abc import Mapping
from typing import Any

from probreg import priors
from probreg.bayes.model.draws import Draws, KeptEffects, Parameters
from probreg.bayes.model.group_priors import GroupPriors
from probreg.bayes.model.sandwich import Sandwich
from probreg.bayes.model.settings import SampledVariance, Settings
from probreg.bayes.posterior import PosteriorRecord
from probreg.fields import Fields, Saved
from probreg.priors import Prior
from probreg.results.saved.schema import dump_fit, read_fit
from probreg.results.state.posterior import PosteriorState
from probreg.spec import Context

SETTINGS = Fields(
    Settings,
    likelihood="likelihood",
    is_centred="is_centred",
    is_sigma_chosen="is_sigma_chosen",
    excess="excess",
    is_prior_only="is_prior_only",
)
VARIANCE = Fields(SampledVariance, means="means", is_chosen="is_chosen")
SANDWICH = Fields(Sandwich, root="root", df="df")
DRAWS = Fields(
    Draws,
    sampler="sampler",
    seed="seed",
    statistics="statistics",
    has_rival_mode="has_rival_mode",
    has_rival_line="has_rival_line",
    has_left_majority="has_left_majority",
)
PARAMETERS = Fields(
    Parameters,
    theta="theta",
    sigma="sigma",
    gamma="gamma",
    nu="nu",
    global_scale="global_scale",
    local_scales="local_scales",
    roots="roots",
    rho="rho",
    visits="visits",
)
EFFECTS = Fields(KeptEffects, means="means", draws="draws")
FAMILIES: dict[str, type[Prior]] = {name: getattr(priors, name) for name in priors.__all__}

SavedPrior = list[Any]  # as the user writes it: the family, its parameters, a dict of any bounds


def dump_posterior(state: PosteriorState) -> Saved:
    draws = state.record.draws
    return {
        "fit": dump_fit(state.fit, with_likelihood=True),
        "settings": _dump_settings(state.record.settings),
        "draws": DRAWS.dump(draws) | PARAMETERS.dump(draws.parameters),
        "effects": draws.effects and EFFECTS.dump(draws.effects),
    }


def read_posterior(saved: Saved, context: Context | None) -> PosteriorState:
    fit = read_fit(saved["fit"], context)
    settings = _read_settings(saved["settings"])
    effects = saved["effects"] and EFFECTS.read(saved["effects"])
    draws = DRAWS.read(saved["draws"], parameters=PARAMETERS.read(saved["draws"]), effects=effects)
    return PosteriorState(fit, PosteriorRecord(fit.estimate, settings, draws))


def _dump_settings(settings: Settings) -> Saved:
    variance = None
    if settings.variance:
        variance = VARIANCE.dump(settings.variance) | {"priors": _dump_priors(settings.gamma)}
    return SETTINGS.dump(settings) | {
        "coef": _dump_priors(settings.coef),
        "sigma": _dump_prior(settings.sigma) if settings.sigma else None,
        "variance": variance,
        "chosen": settings.chosen,
        "sandwich": SANDWICH.dump(settings.sandwich) if settings.sandwich else None,
        "groups": _dump_group_priors(settings.groups) if settings.groups else None,
        "correlation": settings.correlation and _dump_group_priors(settings.correlation),
    }


def _read_settings(saved: Saved) -> Settings:
    variance = saved["variance"]
    return SETTINGS.read(
        saved,
        coef=_read_priors(saved["coef"]),
        sigma=saved["sigma"] and _read_prior(saved["sigma"]),
        variance=variance and VARIANCE.read(variance, priors=_read_priors(variance["priors"])),
        chosen=tuple(saved["chosen"]),
        sandwich=saved["sandwich"] and SANDWICH.read(saved["sandwich"]),
        groups=saved["groups"] and _read_group_priors(saved["groups"]),
        correlation=saved["correlation"] and _read_group_priors(saved["correlation"]),
    )


def _dump_group_priors(groups: GroupPriors) -> Saved:
    return {
        "sds": _dump_priors(groups.sds),
        "correlations": _dump_priors(groups.correlations),
        "chosen": groups.chosen,
    }


def _read_group_priors(saved: Saved) -> GroupPriors:
    sds = _read_priors(saved["sds"])
    return GroupPriors(sds, _read_priors(saved["correlations"]), tuple(saved["chosen"]))


def _dump_priors(by_name: Mapping[str, Prior]) -> Saved:
    return {name: _dump_prior(prior) for name, prior in by_name.items()}


def _read_priors(saved: Saved) -> dict[str, Any]:
    return {name: _read_prior(prior) for name, prior in saved.items()}


def _dump_prior(prior: Prior) -> SavedPrior:
    return [type(prior).__name__, *prior.parameters.values(), *filter(None, [prior.bounds])]


def _read_prior(saved: SavedPrior) -> Prior:
    family, *parameters = saved
    bounds = parameters.pop() if parameters and isinstance(parameters[-1], dict) else {}
    return FAMILIES[family](*parameters, **bounds)
