"""The options of a fit, shared by Python and the command line."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from difflib import get_close_matches
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

from dcm.errors import InputError

GEOMETRIES = ("logistic", "linear", "shaped", "learned")
PARTS = ("spread", "level", "drift", "entry", "paces", "skew", "shape", "transform", "dropout")
STARTS = ("auto", "random", "single", "gmm")
MOST_SUBTYPES, MOST_SOURCES, MOST_PARAMETERS = 20, 50, 16_000
AUTO_SUBTYPES, AUTO_SOURCES = 8, 12  # where an automatic search ends
MOST_GRID_FEATURES, MOST_GRID_PARAMETERS = 4, 3000
MOST_SHAPED_CURVES = 300  # features times subtypes, as its M-step is dense
# The options that take objects of the core: a method that each must have, and its base class.
OBJECTS = {
    "sampler": ("simulate", "Kernel"),
    "m_step": ("update", "MStep"),
    "schedule": ("temperature", "Schedule"),
}
METRIC_SETTINGS = {"smoothness": ("shaped", "learned")} | dict.fromkeys(
    ("delta", "kernel", "transport", "descent"), ("learned",)
)


class Counts(NamedTuple):
    least: int
    most: int
    auto: bool = False


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """What to fit, and how.

    Parameters
    ----------
    sources
        Ways in which subjects differ besides onset and pace: N, a span N-M, or auto. BIC chooses.
    subtypes
        Number of subtypes: K, a span K-L, or auto. BIC chooses.
    geometry
        Shape of the curves: logistic, linear, shaped (learned for each feature) or learned (a
        Riemannian metric on up to four features).
    allow
        Parts beyond the papers' model: none; some of spread, level, drift, entry, paces, skew,
        shape, transform and dropout; or auto for those that the data support.
    seed
        Seed of the random draws.
    share
        What subtypes have in common: noise, trajectory, both or none. Default: the noise, except in
        the papers' model.
    single_noise
        One noise level for all features, as a share of their ranges, as in the papers.
    shared_speed
        One rate for all features, which then differ only in their timing.
    left_truncated
        Only subjects with no event so far could enrol: describe the population that they came
        from, and not the cohort.
    algorithm
        scoring, or gibbs for the mixture paper's own algorithm.
    sampler
        In Python, a `dcm.core.Kernel` in place of the algorithm's own.
    m_step
        In Python, a `dcm.core.MStep` in place of the algorithm's own.
    schedule
        In Python, a `dcm.core.Schedule` in place of amplitude, phase and period.
    start
        Start of a mixture: auto, random, single, gmm, or a model file.
    labels
        Column of groups from which the subtypes start.
    tries
        Most starts of a mixture. Default: 6, or 1 with gibbs or labels.
    iterations
        Most iterations before averaging; with gibbs, their number. Default: 400, or 4000.
    amplitude
        Amplitude b of the temperature, from 0 to 4.6. Default: 0, or 1 with gibbs.
    phase
        Phase of the temperature.
    period
        Period of the temperature, in iterations. Default: 8, or a hundredth of those of gibbs.
    smoothness
        How strongly a shaped or learned metric is smoothed. Default: estimated from the data.
    delta
        Kernel width of the learned metric, as a share of the range, or auto to choose it by
        held-out likelihood. Default: 0.25, or 0.5 with four features.
    kernel
        Interpolation of the learned metric: log, or paper.
    transport
        Parallel transport with the learned metric: ode, or fanning.
    descent
        Update of the learned metric: newton, or line-search.
    device
        cpu, gpu or tpu; subjects are shared among all of that kind. Default: JAX's choice.
    precision
        Bits of the numbers in the iterations, 64 or 32. Reported figures always use 64.
    checkpoint
        File from which a long run resumes. The command's default is checkpoint.npz in --out.
    quiet
        Show no progress.
    """

    sources: Any = "auto"
    subtypes: Any = 1
    geometry: Any = "logistic"
    allow: Any = "auto"
    seed: int = 0
    share: Any = "auto"
    single_noise: bool = False
    shared_speed: bool = False
    left_truncated: bool = False
    algorithm: str = "scoring"
    sampler: Any = None
    m_step: Any = None
    schedule: Any = None
    start: Any = "auto"
    labels: str | None = None
    tries: int | None = None
    iterations: int | None = None
    amplitude: float | None = None
    phase: float = 0.0
    period: float | None = None
    smoothness: float | None = None
    delta: Any = None
    kernel: str = "log"
    transport: str = "ode"
    descent: str = "newton"
    device: str | None = None
    precision: int = 64
    checkpoint: Any = None
    quiet: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "allow", _allowed(self.allow))
        object.__setattr__(self, "share", _shared(self.share, self.is_papers))
        for name in ("single_noise", "shared_speed", "left_truncated"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        if not isinstance(self.checkpoint, str | PathLike | None):
            raise InputError(f"--checkpoint is the path of a file, not {self.checkpoint!r}.")
        if not hasattr(self.geometry, "link"):
            check_choice("geometry", self.geometry, GEOMETRIES)
        self._check_objects()
        check_choice("algorithm", self.algorithm, ("scoring", "gibbs"))
        check_choice("kernel", self.kernel, ("log", "paper"))
        check_choice("transport", self.transport, ("ode", "fanning"))
        check_choice("descent", self.descent, ("newton", "line-search"))
        check_choice("device", self.device or "cpu", ("cpu", "gpu", "tpu"))
        check_choice("precision", str(self.precision), ("64", "32"))
        check_number("precision", self.precision, 32, 64, Integral)
        check_number("seed", self.seed, 0, 2**63, Integral)
        check_number("phase", self.phase, 0, 1e6)
        for name, least, most, kind in (
            ("tries", 1, 1000, Integral),
            ("iterations", 1, 10**6, Integral),
            ("amplitude", 0, 4.6, Real),  # past it the temperature reaches zero
            ("period", 1, 1e6, Real),
            ("smoothness", 1e-3, 1e6, Real),
        ):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, most, kind)
        if self.delta not in (None, "auto"):
            with suppress(TypeError, ValueError):  # the command line gives text
                object.__setattr__(self, "delta", float(self.delta))
            check_number("delta", self.delta, 0.01, 1)
        for name in ("amplitude", "phase", "period"):  # a whole number would compile anew
            if getattr(self, name) is not None:
                object.__setattr__(self, name, float(getattr(self, name)))
        self.source_counts(MOST_SOURCES + 1)
        self.subtype_counts(10**9)

    def _check_objects(self) -> None:
        for name, (method, base) in OBJECTS.items():
            given = getattr(self, name)
            if given is not None and (isinstance(given, type) or not hasattr(given, method)):
                raise InputError(f"{name} is an instance of dcm.core.{base}, not {given!r}.")
        if parts := [part for part in (self.sampler, self.m_step) if part]:
            wanted = {part.algorithm for part in parts} | ({self.algorithm} - {Fitting.algorithm})
            if len(wanted) > 1:
                raise InputError(f"The sampler and the M-step mix the algorithms {sorted(wanted)}.")
            object.__setattr__(self, "algorithm", wanted.pop())
        if self.schedule and (self.amplitude is not None or self.phase or self.period):
            raise InputError(
                "A schedule sets the temperature. Leave out amplitude, phase and period."
            )

    @property
    def is_papers(self) -> bool:
        return bool(self.allow == "none" or self.algorithm == "gibbs")

    @property
    def parts(self) -> tuple[str, ...]:
        """Those of the likelihood that were named. Dropout only bears on forecasts."""
        return tuple(x for x in PARTS if x in self.allow.split(",") and x != "dropout")

    @property
    def settings(self) -> dict[str, Any]:
        """Those that bear on the result, as plain data."""
        return plain(self, without=("quiet", "checkpoint"))

    def check_size(self, n_subjects: int, n_features: int) -> None:
        """Refuse a model that is too large, before any memory is spent on it."""
        sources, subtypes = self.source_counts(n_features), self.subtype_counts(n_subjects)
        q, c = (counts.least if counts.auto else counts.most for counts in (sources, subtypes))
        if (size := c * n_features * (3 + q)) > MOST_PARAMETERS:
            raise InputError(
                f"The model would have about {size:,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Use fewer --features, --sources or --subtypes."
            )
        # An automatic search fits two subtypes at least.
        curves = n_features * (min(2, subtypes.most) if subtypes.auto else c)
        if self.geometry == "shaped" and curves > MOST_SHAPED_CURVES:
            raise InputError(
                f"--geometry shaped takes up to {MOST_SHAPED_CURVES} features times subtypes, and "
                f"there would be {curves:,}. Use fewer of either, or --geometry logistic."
            )
        self._check_metric(n_features)

    def with_geometry(self, geometry: Any) -> "Fitting":
        """These options for that geometry, less the settings that it does not have."""
        unused = {
            name: getattr(Fitting, name)
            for name, geometries in METRIC_SETTINGS.items()
            if getattr(geometry, "name", geometry) not in geometries
        }
        return replace(self, geometry=geometry, **unused)

    def _check_metric(self, n_features: int) -> None:
        used = self.with_geometry(self.geometry)
        for name, geometries in METRIC_SETTINGS.items():
            if getattr(self, name) != getattr(used, name):
                raise InputError(f"--{name} needs --geometry {' or '.join(geometries)}.")
        if self.geometry != "learned":
            return
        instead = "--geometry shaped, which learns a curve for each feature."
        if n_features > MOST_GRID_FEATURES:
            raise InputError(
                f"--geometry learned needs a grid over all features, which is too large past "
                f"{MOST_GRID_FEATURES}, and there are {n_features}. Use {instead}"
            )
        if isinstance(self.delta, float) and not grid_fits(self.delta, n_features):
            raise InputError(
                f"With {n_features} features, --delta {self.delta:g} gives a grid of more than "
                f"{MOST_GRID_PARAMETERS:,} parameters. Use a larger --delta, or {instead}"
            )
        if self.shared_speed:
            raise InputError(
                "--shared-speed has no meaning with --geometry learned, whose metric sets each "
                "feature's speed. Leave it out."
            )

    def source_counts(self, n_features: int) -> Counts:
        counts = _counts("sources", self.sources, 0, MOST_SOURCES) or Counts(0, AUTO_SOURCES, True)
        if counts.least >= n_features:
            raise InputError(
                f"--sources must be less than the number of features, {n_features}. Use "
                f"--sources {n_features - 1} or fewer, or --sources auto."
            )
        return counts._replace(most=min(counts.most, n_features - 1))

    def subtype_counts(self, n_subjects: int) -> Counts:
        counts = _counts("subtypes", self.subtypes, 1, MOST_SUBTYPES)
        counts, most = counts or Counts(1, AUTO_SUBTYPES, True), max(1, n_subjects // 5)
        if counts.least > most:
            raise InputError(
                f"{n_subjects} subjects are too few for {counts.least} subtypes, which need five "
                f"each. Use --subtypes {most} or fewer."
            )
        return counts._replace(most=min(counts.most, most))


def points_per_axis(delta: float) -> int:
    """Of the learned metric's grid."""
    return math.floor(1 / delta + 1e-9) + 1


def grid_fits(delta: float, n_features: int) -> bool:
    n_entries = n_features * (n_features + 1) // 2
    return n_entries * points_per_axis(delta) ** n_features <= MOST_GRID_PARAMETERS


def plain(options: Any, without: Sequence[str] = ()) -> dict[str, Any]:
    """A dataclass of options as JSON data. An object stands as its name and its fields."""
    given = {name: x for name, x in vars(options).items() if name not in without}
    return json.loads(json.dumps(given, default=_as_data))


def name_of(part: Any) -> str:
    """A name that was only inherited would be another class's."""
    return vars(type(part)).get("name", type(part).__name__)


def _as_data(value: Any) -> Any:
    if is_dataclass(value):
        return {"name": name_of(value)} | {x.name: getattr(value, x.name) for x in fields(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _names(value: Any) -> list[str]:
    names = value.split(",") if isinstance(value, str) else [] if value is None else value
    return [str(x).strip().lower() for x in (names if isinstance(names, Iterable) else [names])]


def _shared(value: Any, is_papers: bool) -> tuple[str, ...]:
    if (names := _names(value)) in (["auto"], ["none"]):
        return ("noise",) * (names == ["auto"] and not is_papers)
    for name in names:
        check_choice("share", name, ("noise", "trajectory", "or none alone"))
    return tuple(names)


def _allowed(value: Any) -> str:
    """auto, none, or parts in their one order."""
    names = _names(value)
    if names in (["auto"], ["none"], []):
        return "".join(names) or "none"
    for name in names:
        check_choice("allow", name, (*PARTS, "or auto or none alone"))
    return ",".join(part for part in PARTS if part in names)


def _counts(name: str, value: Any, least: int, most: int) -> Counts | None:
    """None stands for auto."""
    if isinstance(value, range | tuple | list) and len(value):
        value = f"{value[0]}-{value[-1]}"
    if (text := str(value).strip().lower()) == "auto":
        return None
    span = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", text)
    if not span or not least <= int(span[1]) <= int(span[2] or span[1]) <= most:
        raise InputError(
            f"--{name} is a number from {least} to the limit of {most}, a span such as 1-3, or "
            f"auto, not {value!r}."
        )
    return Counts(int(span[1]), int(span[2] or span[1]))


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"--{name} is one of {', '.join(choices)}, not {value!r}.")


def check_number(name: str, value: Any, least: float, most: float, kind: Any = Real) -> None:
    if not (isinstance(value, kind) and least <= value <= most and math.isfinite(value)):
        noun = "a whole number" if kind is Integral else "a number"
        raise InputError(f"--{name} is {noun} from {least:,.12g} to {most:,.12g}, not {value!r}.")


def split(options: dict[str, Any], *groups: type) -> list[Any]:
    """One instance of each dataclass, from the keywords that are its fields."""
    known = [[field.name for field in fields(group)] for group in groups]
    names = [name for group in known for name in group]
    for name in options.keys() - set(names):
        guess = "".join(f" Did you mean {near}?" for near in get_close_matches(name, names, 1))
        raise InputError(f"There is no option {name}.{guess}")
    return [
        group(**{name: options[name] for name in own if name in options})
        for group, own in zip(groups, known, strict=True)
    ]
