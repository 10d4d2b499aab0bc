"""Models that dcm did not save: the papers' parameters, and Leaspy's files."""

__lazy_modules__ = ["dcm.core", "dcm.geometry"]

from dataclasses import replace
from typing import Any

import numpy as np

from dcm.core import Parameters
from dcm.errors import InputError
from dcm.geometry import Geometry
from dcm.store.parts import build
from dcm.store.record import Design, Record
from dcm.tables import Feature, Schema

LEASPY_PARAMETERS = {
    *("g_mean", "log_g_mean", "log_v0_mean", "betas_mean", "mixing_matrix"),
    *("tau_mean", "tau_std", "xi_std", "noise_std"),
}
OTHER_KINDS = {"log_rho_mean": "joint", "probs": "mixture", "deltas_mean": "shared_speed_logistic"}


def _numbers(fields: Any, name: str, size: int | None = None, positive: bool = False) -> np.ndarray:
    try:
        values = np.array(fields[name], float).ravel()
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"the field {name} is missing or is not numeric") from None
    if size is not None and values.size != size:
        raise InputError(f"the field {name} has {values.size} numbers where {size} are needed")
    if not np.isfinite(values).all() or (positive and (values <= 0).any()):
        raise InputError(f"the field {name} must be finite{' and above 0' * positive}")
    return values


def _names(document: dict[str, Any]) -> list[str]:
    names = document.get("features")
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (names and is_text and len(set(names)) == len(names)):
        raise InputError("the field features must list different names")
    return names


def from_papers(document: dict[str, Any], columns: tuple[str, str] = ("id", "age")) -> Record:
    """The form that `dcm show --json` prints for Gaussian logistic and linear models."""
    names, subtypes = _names(document), document["subtypes"]
    geometry, d = document.get("geometry", "logistic"), len(names)
    plain = {"features", "best", "worst", "subtypes", "geometry"}
    if geometry not in ("logistic", "linear") or document.keys() - plain:
        raise InputError("it is only a summary of a richer model. Use that fit's model.json")
    if not (isinstance(subtypes, list) and subtypes):
        raise InputError("the field subtypes must list at least one")
    best, worst = _numbers(document, "best", d), _numbers(document, "worst", d)
    if (best == worst).any():
        raise InputError("the fields best and worst must differ")

    subtypes = sorted(subtypes, key=lambda subtype: -_numbers(subtype, "weight", 1)[0])

    def each(name: str, size: int, positive: bool = True) -> np.ndarray:
        return np.stack([_numbers(subtype, name, size, positive) for subtype in subtypes])

    c, q = len(subtypes), _numbers(subtypes[0], "mixing_matrix").size // d
    p0, t0, sigma_tau = each("p0", d, False), each("t0", 1, False), each("sigma_tau", 1)
    if geometry == "linear":
        level, slope = 4 * (p0 - 0.5), np.full_like(p0, 0.25)
    elif ((p0 > 0) & (p0 < 1)).all():
        level, slope = np.log(p0 / (1 - p0)), p0 * (1 - p0)
    else:
        raise InputError("the field p0 must lie between 0 and 1")
    origin, unit = float(t0.mean()), float(sigma_tau.mean())
    rate = each("v0", d) / slope * unit
    shifts = each("mixing_matrix", d * q, False).reshape(c, d, q) / slope[..., None]
    along = np.abs(rate[:, None] @ shifts)[:, 0] / np.linalg.norm(rate, axis=1)[:, None]
    if (along > 0.02 * np.linalg.norm(shifts, axis=1) + 1e-9).any():
        raise InputError("the field mixing_matrix is not orthogonal to v0 in the metric")
    parameters = Parameters(
        level=level,
        log_rate=np.log(rate),
        shifts=shifts,
        metric=np.zeros((1, d, 0)),
        form=np.zeros((1, d, 0)),
        noise=np.log(each("noise_std", d) / np.abs(worst - best))[..., None],
        mean=np.pad((t0 - origin) / unit, ((0, 0), (0, 1 + q)))[:, None],
        log_sigma=np.log(np.c_[sigma_tau / unit, each("sigma_xi", 1)]),
        hazard=np.zeros((c, 0, 4 + q)),
        log_weight=np.log(each("weight", 1)),
    )
    free = Parameters._make(np.ones(x.shape, bool) for x in parameters)
    free.mean[..., 1:] = False
    ends = zip(names, best.tolist(), worst.tolist(), strict=True)
    features = [Feature(*end, asked=True) for end in ends]
    if geometry == "linear":  # a line need not stay within its range
        reach = rate * sigma_tau / unit + np.linalg.norm(shifts, axis=2)
        spans = best + (worst - best) * np.r_[p0 - reach, p0 + reach]
        lows, highs = spans.min(0).tolist(), spans.max(0).tolist()
        features = [
            replace(f, low=a, high=b) for f, a, b in zip(features, lows, highs, strict=True)
        ]
    schema = Schema(
        *columns,
        tuple(features),
        first_time=origin - 5 * unit,
        last_time=origin + 5 * unit,
    )
    interval = float(0.25 * unit / rate.mean())
    design = Design(origin - 2 * interval, 0.7 * unit, interval=interval)
    return Record(schema, build(Geometry, geometry, {}), origin, unit, parameters, free, design)


def _leaspy_geometry(document: dict[str, Any]) -> str:
    """The parameters tell the kind, since the name may be the user's own."""
    saved, noise = document.get("parameters"), document.get("obs_models") or "gaussian-diagonal"
    saved = saved if isinstance(saved, dict) else {}
    kinds = [kind for key, kind in OTHER_KINDS.items() if key in saved]
    if kinds or not {"g_mean", "log_g_mean"} & saved.keys():
        kind = kinds[0] if kinds else document.get("name")
        raise InputError(
            f"dcm reads the parameters of Leaspy's logistic and linear models, and this is {kind!r}"
        )
    if unknown := saved.keys() - LEASPY_PARAMETERS:
        raise InputError(f"dcm's models have no parameter like {min(unknown)}. Fit again with dcm")
    laws = [*noise.values()] if isinstance(noise, dict) else noise
    law = laws[0] if isinstance(laws, list) and len(laws) == 1 else laws
    if str(law).lower().replace("_", "-") not in ("gaussian-diagonal", "gaussian-scalar"):
        raise InputError(f"dcm reads Leaspy's Gaussian noise, and obs_models is {noise!r}")
    return "logistic" if "log_g_mean" in saved else "linear"


def _leaspy_mixing(saved: dict[str, Any], normal: np.ndarray, n_sources: int) -> np.ndarray:
    """Betas are coordinates in the Householder basis of the plane with this normal."""
    d = len(normal)
    if not n_sources:
        return np.zeros((d, 0))
    if "mixing_matrix" in saved:
        return _numbers(saved, "mixing_matrix", d * n_sources).reshape(-1, d).T
    basis = np.linalg.qr(normal[:, None], "complete").Q[:, 1:]
    return basis @ _numbers(saved, "betas_mean", (d - 1) * n_sources).reshape(d - 1, -1)


def from_leaspy(document: dict[str, Any]) -> Record:
    kind, saved = _leaspy_geometry(document), document["parameters"]
    d = len(names := _names(document))
    normal = v0 = np.exp(_numbers(saved, "log_v0_mean", d))
    if kind == "linear":
        p0 = _numbers(saved, "g_mean", d)
    else:
        p0 = 1 / (1 + np.exp(_numbers(saved, "log_g_mean", d)))
        normal = v0 / (p0 * (1 - p0)) ** 2
    n_sources = int(_numbers(document, "source_dimension", 1)[0]) if d > 1 else 0
    n_noises = 1 if _numbers(saved, "noise_std").size == 1 else d
    subtype = {
        "weight": 1,
        "t0": _numbers(saved, "tau_mean", 1),
        "p0": p0,
        "v0": v0,
        "mixing_matrix": _leaspy_mixing(saved, normal, n_sources),
        "sigma_tau": _numbers(saved, "tau_std", 1, True),
        "sigma_xi": _numbers(saved, "xi_std", 1, True),
        "noise_std": np.broadcast_to(_numbers(saved, "noise_std", n_noises, True), d),
    }
    scale = {"features": names, "best": [0] * d, "worst": [1] * d}
    return from_papers(scale | {"geometry": kind, "subtypes": [subtype]}, ("ID", "TIME"))
