"""Save results over dcm's own unchanged files, and over no others.

The mark that `write_files` leaves decides. A file that has none is judged by its content.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dcm.errors import InputError
from dcm.runtime.files import check_writable, is_as_written, locked, write_files
from dcm.store.record import check_document

# A header stays here when its table changes, for the files of earlier versions.
HEADERS = (
    r"id,subtype(,p_subtype_\d+)+,tau,tau_sd,xi,xi_sd(,source_\d+(_sd)?)*",
    r'id,time,feature,mean,median,lower,upper(,p_-?[\d.]+)*(,risk|(,"?risk_[^,]+){2,})?',
    "parameter,subtype,feature,estimate,se,lower,upper,term,p_value,identified",
    "id,time,stage,stage_lower,stage_upper,disease_age,disease_age_lower,disease_age_upper"
    '(,"?time_to_.+,(p_past_[^,]+|"p_past_.+"))?',
    "geometry,subtypes,sources,log_likelihood,bic,icl,entropy,smallest_subtype,converged"
    "(,held_out,held_out_loss,held_out_loss_se)?",
    "subtype,n_subjects,jaccard,jaccard_se,dissolved,weight,weight_sd",
    "enrol,subjects,screened,power,false_positives",
    "feature,horizon,method,n,mae,rmse,coverage,width,crps,mae_excess,mae_excess_se",
    "id,fold,time,horizon,feature,observed,seen_before,method,mean,median,lower,upper,crps",
)
# Users' tables have these headers too, so they count only beside a result of the same command.
COMPANIONS = {
    "folds.csv": ("id,fold", "backtest.json"),
    "demo_visits.csv": ("id,age,memory,language,mobility,dependence", "report.html"),
}
KEYS = (
    {"n_subjects", "log_likelihood_se", "selection", "settings", "versions", "data_sha256"},
    {"n_subjects", "n_values", "first", "folds", "notes", "verdicts"},
    {"subtypes", "statistic", "p_value", "simulated", "notes"},
)
PAGE_END = re.compile(rb"<p>This report was made with dcm [^<]*</p>\s*</body>\s*</html>\s*\Z")


def check_outputs(
    paths: Iterable[Path], overwrite: bool, inputs: Iterable[object] = (), header: str = ""
) -> None:
    """Refuse, before the work, what `save` would. `header` is the pattern of one more table."""
    check_writable(paths := list(paths), inputs)
    for path in paths:
        with locked(path.parent):
            is_free = overwrite or _is_free(path, paths, header)
        if not is_free:
            raise InputError(
                f"{path} exists, and dcm did not write it or it has changed since. Choose another "
                "--out, or replace it with --overwrite (in Python, overwrite=True)."
            )


def save(contents: Mapping[Path, str], overwrite: bool, header: str = "") -> None:
    """A repeat that changes no byte needs no proof of who wrote the files."""
    check_writable(contents)
    if any(_read(path) != text.encode() for path, text in contents.items()):
        check_outputs(contents, overwrite, header=header)
    write_files(contents)


def rows_digest(table: bytes) -> str:
    """Blind to the order of the rows, as the rest of a fit's summary is."""
    return hashlib.sha256(b"\n".join(sorted(table.split(b"\n")))).hexdigest()


def _is_free(path: Path, replaced: list[Path], header: str = "") -> bool:
    if not path.exists() or not path.stat().st_size:
        return True
    if (verdict := is_as_written(path)) is not None:
        return verdict
    content, summary = _read(path), path.with_name("summary.json")
    is_listed = path.name == "subjects.csv" and summary in replaced
    if is_listed and (digest := _fields(_read(summary)).get("subjects_sha256")):
        return bool(digest == rows_digest(content))
    if "checksums" in (fields := _fields(content)):
        try:
            check_document(fields)
        except InputError:
            return False
        return True
    if any(keys <= fields.keys() for keys in KEYS) or PAGE_END.search(content[-1000:]):
        return True
    patterns = [*HEADERS, header]
    if (pair := COMPANIONS.get(path.name)) and path.with_name(pair[1]).exists():
        patterns.append(pair[0])
    first = content[:100_000].partition(b"\n")[0].decode(errors="replace")
    return any(x and re.fullmatch(x, first) for x in patterns)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _fields(content: bytes) -> dict:
    try:
        return json.loads(content) if content.lstrip().startswith(b"{") else {}
    except (ValueError, RecursionError):
        return {}
