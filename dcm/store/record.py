"""The model file: plain data, with a format version and a checksum of each field."""

__lazy_modules__ = ["dcm.core", "dcm.geometry", "dcm.outcomes"]

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Final

import numpy as np

from dcm import __version__
from dcm.core import Parameters
from dcm.errors import InputError
from dcm.geometry import Geometry
from dcm.options.fitting import name_of
from dcm.outcomes import Outcome
from dcm.store.parts import build, check_loadable
from dcm.tables import Event, Feature, Schema, Term

FORMAT_VERSION = 2
_AXES = {
    "level": "cd",
    "log_rate": "cd",
    "shifts": "cdq",
    "metric": None,
    "form": "cdr",
    "noise": "cds",
    "mean": "cxm",
    "log_sigma": "c2",
    "hazard": "ceh",
    "log_weight": "cx",
    "regression": "1dk",
    "transform": "1dt",
    "residual": "1du",
    "skew": "11u",
    "asymmetry": "1du",
}


@dataclass(frozen=True)
class Design:
    """The fitted cohort's follow-up, in the user's time, from which simulations are drawn."""

    first_mean: float
    first_sd: float
    visits: float = 5.0
    interval: float = 1.0
    terminal: bool = True  # no visit follows an event


@dataclass(frozen=True, eq=False)
class Record:
    """A dataclass looks its fields' types up, unless they are wrapped; and these import JAX."""

    schema: Schema
    geometry: Final["Geometry"]
    origin: float  # the core's time is (time - origin) / unit
    unit: float
    parameters: Final["Parameters"]
    free: Final["Parameters"]  # True for each that was estimated
    design: Design
    batch: tuple[int, int] = (256, 1024)
    settings: dict[str, Any] = field(default_factory=dict)  # the options of the fit
    outcomes: dict[str, "Outcome"] = field(default_factory=dict)  # those given as objects
    history: dict[str, Any] = field(default_factory=dict)  # how the fit went; it names no one
    shares: tuple[float, ...] = ()  # of the cohort in each subtype, where covariates bear on them
    entry_times: tuple[float, ...] = ()  # of the functions of time since entry, in the user's time
    dropout: tuple[float, ...] = ()  # as in `dcm.search.dropout`
    resamples: tuple[tuple[float, ...], ...] = ()  # flat parameters, as from other such cohorts


def to_document(record: Record) -> dict[str, Any]:
    document: dict[str, Any] = {"format_version": FORMAT_VERSION, "dcm_version": __version__}
    document |= asdict(record)
    document["geometry"] = {"name": name_of(record.geometry)} | document["geometry"]
    for group in ("parameters", "free"):
        document[group] = {
            name: {"shape": list(x.shape), "values": x.ravel().astype(float).tolist()}
            for name, x in getattr(record, group)._asdict().items()
        }
    return document


def to_json(record: Record) -> str:
    check_loadable(Geometry, record.geometry)
    for outcome in record.outcomes.values():
        check_loadable(Outcome, outcome)
    document = to_document(record)
    document["checksums"] = _checksums(document)
    lines = (f" {json.dumps(name)}: {_indented(value)}" for name, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _indented(value: Any) -> str:
    """One line for each field that has a checksum."""
    if not (isinstance(value, dict) and value):
        return json.dumps(value, allow_nan=False)
    lines = (f"  {json.dumps(k)}: {json.dumps(x, allow_nan=False)}" for k, x in value.items())
    return "{\n" + ",\n".join(lines) + "\n }"


def _checksums(document: dict[str, Any]) -> dict[str, str]:
    """Blind to layout, and to a tool that writes 30.0 as 30."""
    fields: dict[str, Any] = {}
    for name, value in document.items():
        inner = value.items() if isinstance(value, dict) else [("", value)]
        fields |= {f"{name}.{key}".rstrip("."): x for key, x in inner if name != "checksums"}

    def digest(value: Any) -> str:
        plain = json.loads(json.dumps(value), parse_int=float, parse_float=lambda x: float(x) + 0)
        return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]

    return {name: digest(value) for name, value in fields.items()}


def check_document(document: dict[str, Any]) -> None:
    """That dcm wrote it, and that it has not changed since."""
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError("format_version is missing or is not a version, so dcm did not write it")
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format_version is {version}, and this dcm reads up to {FORMAT_VERSION}. "
            "Upgrade dcm"
        )
    written, found = document.get("checksums"), _checksums(document)
    if not isinstance(written, dict):
        raise InputError("the field checksums is missing. Restore the file, or fit again")
    for name in [*written, *found]:
        if written.get(name) != found.get(name):
            fault = "was edited" if name in found else "is missing"
            raise InputError(f"the field {name} {fault}. Restore the file, or fit again")


def from_document(document: dict[str, Any]) -> Record:
    check_document(document)
    try:
        return _build(document)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"a field is malformed ({error}). Fit again") from None


def _build(document: dict[str, Any]) -> Record:
    def made(kind: Any, fields: dict[str, Any]) -> Any:
        return kind(**{k: tuple(x) if isinstance(x, list) else x for k, x in fields.items()})

    saved = document["schema"]
    parts = {
        "features": [made(Feature, x) for x in saved["features"]],
        "terms": [made(Term, x) for x in saved["terms"]],
        "event": saved["event"] and made(Event, saved["event"]),
    }

    def arrays(group: str, kind: type) -> Parameters:
        own = (document[group][name] for name in Parameters._fields if name in document[group])
        found = Parameters(*(np.array(x["values"], kind).reshape(x["shape"]) for x in own))
        return Parameters._make(x.astype(kind) for x in found)  # format 1 lacks the parts

    schema, geometry = made(Schema, saved | parts), dict(document["geometry"])
    outcomes = {feature.name: feature.outcome for feature in schema.features}
    record = Record(
        schema,
        build(Geometry, geometry.pop("name"), geometry),
        float(document["origin"]),
        float(document["unit"]),
        arrays("parameters", float),
        arrays("free", bool),
        made(Design, document["design"]),
        (int(document["batch"][0]), int(document["batch"][1])),
        dict(document["settings"]),
        {name: build(Outcome, outcomes[name], x) for name, x in document["outcomes"].items()},
        dict(document["history"]),
        tuple(map(float, document["shares"])),
        tuple(map(float, document.get("entry_times", ()))),
        tuple(map(float, document.get("dropout", ()))),
        tuple(tuple(map(float, flat)) for flat in document.get("resamples", ())),
    )
    check_shapes(record)
    return record


def check_shapes(record: Record) -> None:
    schema, q = record.schema, record.parameters.n_sources
    sizes = {
        "c": (1, record.parameters.n_subtypes),
        "d": (1, len(schema.features)),
        "x": (1 + len(schema.terms),),
        "e": (len(schema.event.causes) if schema.event else 0,),
        "m": (2 + q,),
        "h": (4 + q,),
        "2": (2,),
        "1": (1,),
        "k": (0, len(schema.terms) + len(record.entry_times) + bool(record.entry_times)),
    }
    lengths = {"dropout": ({len(record.dropout)} - {0}, 1 + len(schema.features))}
    lengths["resamples"] = set(map(len, record.resamples)), sum(x.size for x in record.parameters)
    for name, (found, wanted) in lengths.items():
        if found - {wanted} or not np.isfinite(getattr(record, name)).all():
            raise InputError(f"{name} has the wrong length, or is not finite")
    for name, axes in _AXES.items():
        x = getattr(record.parameters, name)
        fits = axes is None or (
            x.ndim == len(axes)
            and all(n in sizes.get(axis, (n,)) for axis, n in zip(axes, x.shape, strict=True))
        )
        if not (fits and np.isfinite(x).all() and x.shape == getattr(record.free, name).shape):
            raise InputError(f"parameters.{name} has the wrong shape, or is not finite")
