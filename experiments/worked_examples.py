"""Ordinal and binary items, covariates and events, on three public cohorts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import dcm
from experiments.output import study

SEED, N_FOLDS, HORIZON = 0, 5, 4.0
Blocks = list[str | pd.DataFrame]
LIVER = ["bili", "albumin", "protime", "ascites", "hepato", "edema"]


def folds(ids: pd.Series) -> pd.Series:
    distinct = ids.unique()
    return ids.map(
        dict(
            zip(
                distinct,
                np.random.default_rng(SEED).permutation(len(distinct)) % N_FOLDS,
                strict=True,
            )
        )
    )


def paquid(data: Path) -> Blocks:
    options: dict[str, Any] = {
        "allow": "none",
        "features": "MMSE,BVRT,IST,HIER",
        "ranges": {"MMSE": (30, 0), "BVRT": (15, 0), "IST": (40, 0)},
        "covariates": "CEP,male",
        "event": "agedem,dem",
    }
    fit = dcm.fit(data / "paquid.csv", quiet=True, **options)
    verdict = "converged" if fit.summary["converged"] else "did not converge"
    return [
        "## PAQUID",
        "`dcm fit paquid.csv --features MMSE,BVRT,IST,HIER --range MMSE=30:0 --range BVRT=15:0 "
        f"--range IST=40:0 --covariates CEP,male --event agedem,dem` {verdict}. HIER is ordinal, "
        "CEP is 1 for those who finished primary school, and the event is a diagnosis of dementia.",
        f"```text\n{fit.model.show()}\n```",
    ]


def judge(people: pd.DataFrame, risk: pd.Series, until: float) -> tuple[float, float]:
    """Harrell's concordance up to `until`, and the Brier score weighted for censoring."""
    end, died, score = (
        people.end.to_numpy(),
        people.died.to_numpy() == 1,
        risk[people.index].to_numpy(),
    )
    happened = died & (end <= until)
    pairs = happened[:, None] & (end[:, None] < end)
    followed = SurvfuncRight(end, ~died)
    steps = np.searchsorted(followed.surv_times, np.minimum(end, until))
    weight = (happened | (end > until)) / np.r_[1, followed.surv_prob][steps]
    return (score[:, None] > score)[pairs].mean(), np.mean(weight * (happened - score) ** 2)


def cox(train: pd.DataFrame, test: pd.DataFrame, since: float) -> pd.Series:
    def design(people: pd.DataFrame) -> pd.DataFrame:
        logs = {name: np.log(people[name] / train[name].median()) for name in ("bili", "protime")}
        return people[LIVER].assign(**logs, decades=(people.age_entry - 50) / 10)

    fit = PHReg(train.end, design(train), train.died).fit(method="bfgs")  # Newton diverges
    relative, deaths = np.exp(design(train) @ fit.params), train.end[train.died == 1]
    within = deaths[(deaths > since) & (deaths <= since + HORIZON)]
    breslow = sum(1 / relative[train.end >= time].sum() for time in within)
    return 1 - np.exp(-breslow * np.exp(design(test) @ fit.params))


def pbcseq(data: Path) -> Blocks:
    table = pd.read_csv(data / "pbcseq.csv")
    table = table.assign(
        time=table.time / 365.25, end=table.futime / 365.25, died=1 * (table.status == 2)
    )
    people, fold = table.groupby("id").first(), folds(table.id)
    options: dict[str, Any] = {
        "allow": "none",
        "features": LIVER,
        "log": "bili,protime",
        "covariates": "age_entry",
        "event": "end,died",
    }
    risks: dict[tuple[float, str], list[pd.Series]] = {}
    for k in range(N_FOLDS):
        model = dcm.fit(table[fold != k], sources=2, quiet=True, **options).model
        for since in (0.0, 2.0, 4.0):
            known = table[(fold == k) & (table.time <= since) & (table.end > since)]
            ids, known = known.id.unique(), known.drop(columns=["end", "died"])
            at = pd.DataFrame(
                {"id": np.tile(ids, 2), "time": np.repeat([since, since + HORIZON], len(ids))}
            )
            forecasts = model.predict(known, at, keep_extremes=LIVER)
            before, after = (
                x for _, x in forecasts.groupby(["time", "id"]).risk.first().groupby("time")
            )
            before, after = before.droplevel(0), after.droplevel(0)
            risks.setdefault((since, "dcm"), []).append((after - before) / (1 - before))
            baseline = cox(people.loc[table.id[fold != k].unique()], people.loc[ids], since)
            risks.setdefault((since, "Cox on baseline values"), []).append(baseline)
    rows = [
        (since, name, *judge(people[people.end > since], pd.concat(parts), since + HORIZON))
        for (since, name), parts in risks.items()
    ]
    return [
        "## pbcseq",
        f"The risk of death within {HORIZON:.0f} years, for held-out patients who are alive at a "
        f"landmark, in {N_FOLDS} folds. dcm has the visits up to then: {', '.join(LIVER)} on years "
        "since entry, with two sources and age as a covariate. The Cox model has the same "
        "measurements at entry. A transplant counts as censoring.",
        pd.DataFrame(
            rows, columns=["Landmark, years", "Model", "Concordance", "Brier score"]
        ).round(3),
    ]


def smocc(data: Path) -> Blocks:
    table = pd.read_csv(data / "smocc.csv").dropna(subset="age")
    names = table.filter(like="ddi").columns.tolist()
    table = table.dropna(subset=names, how="all").sort_values(["id", "age"])
    train, test = table[folds(table.id) > 0], table[folds(table.id) == 0]
    fit = dcm.fit(train, features=names, ranges=(0, 1), sources=2, allow="none", quiet=True)
    regressions = {
        name: LogisticRegression(C=1e6, max_iter=1000).fit(seen[["age"]] / 100, seen[name])
        for name in names
        for seen in [train.dropna(subset=name)]
    }
    rows, visit = [], test.groupby("id").cumcount()
    for n_known in (2, 4, 6):
        known, next_visits = test[visit < n_known], test[visit == n_known]
        forecasts = fit.model.predict(known, next_visits[["id", "age"]])
        passed = next_visits[names].to_numpy().ravel()
        by_age = [x.predict_proba(next_visits[["age"]] / 100)[:, 1] for x in regressions.values()]
        losses = (
            -np.log(np.where(passed == 1, p, 1 - p)[~np.isnan(passed)]).mean()
            for p in (forecasts.p_1, np.transpose(by_age).ravel())
        )
        rows.append((n_known, int(np.isfinite(passed).sum()), *losses))
    verdict = "converged" if fit.summary["converged"] else "did not converge"
    return [
        "## smocc",
        f"57 binary milestones, with two sources; the fit to four children in five {verdict} after "
        f"{fit.summary['n_iterations']} iterations. The table has the log loss per answer at the "
        "other children's next visit.",
        pd.DataFrame(
            rows, columns=["Visits known", "Answers", "dcm", "Logistic regression on age"]
        ).round(4),
    ]


def main() -> None:
    run = study(__file__)
    if not (run.shared / "data").is_dir():
        print(f"This study needs the public cohorts in {run.shared / 'data'}.")
        return
    examples = (paquid,) if run.quick else (paquid, pbcseq, smocc)
    run.write(
        "Worked examples",
        "PAQUID is from Letenneur et al. (1994), as in the R package lcmm; pbcseq from Murtaugh et "
        "al. (1994), as in survival; and smocc from Herngreen et al. (1992), as in childdevdata "
        "(van Buuren et al., 2021, CC BY 4.0).",
        *(block for example in examples for block in example(run.shared / "data")),
        seeds=f"{SEED} for folds and fits",
    )


if __name__ == "__main__":
    main()
