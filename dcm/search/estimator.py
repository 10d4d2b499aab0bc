"""One SAEM run from one start, and what is known of its result."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jax.sharding import Mesh

from dcm.cohort import Cohort, Packed
from dcm.geometry import Smoothed
from dcm.inference.posterior import Posterior, infer, warm_up
from dcm.model.parameters import Parameters, flatten
from dcm.options.fitting import Fitting
from dcm.runtime.compiler import threads, using
from dcm.runtime.progress import report
from dcm.saem import loop
from dcm.saem.convergence import Patience, Run
from dcm.saem.gibbs import Gibbs
from dcm.saem.loop import Algorithm, Problem, SaemState
from dcm.saem.metric import MetricScoring
from dcm.saem.schedules import Schedule
from dcm.saem.scoring import Scoring
from dcm.saem.shard import deal, make_mesh
from dcm.saem.wide import WideScoring
from dcm.search.starts import Start
from dcm.search.structure import Structure, canonical, count_parameters

HOLD = 3  # iterations for which starting labels are kept, or a fortieth of the paper's
GIBBS_ITERATIONS = 4000
GIBBS_BURN_IN = 0.8
TEMPERED_PERIODS = 5
MANY_PARAMETERS = 600  # past which a dense information costs more than the E-step
CLOSE = 5  # standard errors, and as many units of BIC
# Chains are slow to reach the posterior's far tails, which only a large cohort can show. It gets
# heavier proposals, and more iterations for each tenfold.
LARGE_COHORT, STRETCH, ITERATIONS_PER_DECADE = 20_000, 0.9, 15


@dataclass(eq=False)
class Estimate:
    """Sources past `n_sources` are idle: they let several counts share one compiled program."""

    estimator: "Estimator"
    parameters: Parameters
    n_sources: int
    converged: bool
    trace: np.ndarray  # (iterations, 2) the papers' fit and regularisation

    @cached_property
    def free(self) -> Parameters:
        return self.estimator.structure.free(self.parameters, self.n_sources)

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.free, self.n_sources)

    @cached_property
    def rough(self) -> Posterior:
        return self.estimator.infer(self.parameters, refine=False)

    @cached_property
    def posterior(self) -> Posterior:
        return self.estimator.infer(self.parameters)

    @property
    def known(self) -> Posterior:
        """The best posterior that costs nothing more."""
        return vars(self).get("posterior") or self.rough

    @property
    def height(self) -> float:
        """The log-likelihood, precisely enough to rank starts."""
        return float(np.nan_to_num(self.rough.log_likelihood.sum(), nan=-np.inf))

    @property
    def bic(self) -> float:
        bic = self.bic_at(self.known.log_likelihood.sum())
        return bic if np.isfinite(bic) else np.inf

    def beats(self, other: "Estimate") -> bool:
        """By BIC. Only a close call needs the precise integrals."""
        error = 2 * np.sqrt(self.rough.variance.sum() + other.rough.variance.sum())
        if abs(self.bic - other.bic) < CLOSE * (1 + error):
            _ = self.posterior, other.posterior
        return self.bic < other.bic

    def is_far_behind(self, simpler: "Estimate") -> bool:
        """Whether its further parameters earn less than half of what BIC asks of them."""
        return self.bic - simpler.bic > max((self.penalty - simpler.penalty) / 2, 0)

    @property
    def penalty(self) -> float:
        return self.n_parameters * float(np.log(self.estimator.cohort.n_subjects))

    def bic_at(self, log_likelihood: float) -> float:
        return float(self.penalty - 2 * log_likelihood)


@dataclass(eq=False)
class Estimator:
    structure: Structure
    cohort: Cohort
    options: Fitting
    warmed: set[int] = field(default_factory=set)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    @cached_property
    def mesh(self) -> Mesh | None:
        return make_mesh()

    @cached_property
    def packed(self) -> Packed:
        return deal(self.cohort.pack(), self.mesh)

    def scoring(self, parameters: Parameters) -> Scoring:
        likelihood = self.structure.likelihood
        kind = WideScoring if flatten(parameters).size > MANY_PARAMETERS else Scoring
        kind = MetricScoring if isinstance(likelihood.geometry, Smoothed) else kind
        stretch = STRETCH * (self.cohort.n_subjects > LARGE_COHORT)
        return kind(likelihood, stretch=stretch, mesh=self.mesh)

    def infer(self, parameters: Parameters, refine: bool = True) -> Posterior:
        return infer(self.structure.likelihood, parameters, self.cohort, refine=refine)

    def estimate(self, start: Start, n_sources: int, patience: Patience) -> Estimate:
        parameters = self.structure.constrain(start.parameters, n_sources)
        if parameters.n_sources not in self.warmed:
            self.warmed.add(parameters.n_sources)
            threads().submit(warm_up, self.structure.likelihood, parameters, self.cohort)
        fit = self._by_gibbs if self.options.algorithm == "gibbs" else self._by_scoring
        with using(precision=self.options.precision):
            run, converged = fit(Start(parameters, start.labels), n_sources, patience)
        found = Parameters._make(x.astype(float) for x in run.state.parameters)
        found = canonical(found.with_sources(n_sources), self.structure.likelihood.geometry.is_flat)
        trace = np.c_[run.trace.log_data, run.trace.log_prior].astype(float)
        return Estimate(self, found.with_sources(parameters.n_sources), n_sources, converged, trace)

    def compile_ahead(self, parameters: Parameters) -> None:
        """Have a spare core run the loop for this shape over no batches."""
        if self.options.algorithm == "gibbs" or self.mesh:
            return
        start = Start(self.structure.constrain(parameters, parameters.n_sources))
        scoring, packed = self.scoring(start.parameters), self.packed._replace(n_batches=0)
        state, problem = self._pose(scoring, packed, start, 0, np.zeros(2, np.uint32))
        with using(precision=self.options.precision):
            threads().submit(loop.run, scoring, state, problem, Schedule())

    def _pose(
        self, algorithm: Algorithm, packed: Packed, start: Start, n_sources: int, key: np.ndarray
    ) -> tuple[SaemState, Problem]:
        parameters, c = start.parameters, start.parameters.n_subtypes
        log_allowed = np.zeros((len(packed.slots), c, packed.slots.shape[1]))
        if start.labels is not None:
            log_allowed -= 1e6 * (start.labels[packed.slots][:, None] != np.arange(c)[:, None])
        free = self.structure.free(parameters, n_sources)
        return (
            SaemState(parameters, algorithm.latents(parameters, packed), key, np.array(0)),
            Problem(packed.batches, packed.n_batches, free, log_allowed),
        )

    def _begin(self, algorithm: Algorithm, packed: Packed, start: Start, n_sources: int) -> Run:
        key, c = self.rng.integers(2**32, size=2, dtype=np.uint32), start.parameters.n_subtypes
        return Run(
            algorithm,
            *self._pose(algorithm, packed, start, n_sources, key),
            lambda k: report(f"Subtypes: {c}, sources: {n_sources}, iteration {k}"),
        )

    def _by_scoring(self, start: Start, n_sources: int, patience: Patience) -> tuple[Run, bool]:
        run = self._begin(self.scoring(start.parameters), self.packed, start, n_sources)
        options, schedule = self.options, Schedule(hold=HOLD)
        if options.amplitude:
            period = options.period or 8.0
            tempered = Schedule(schedule.burn_in, HOLD, options.amplitude, options.phase, period)
            run.advance(tempered, min(round(TEMPERED_PERIODS * period), patience.most))
        most = options.iterations or patience.most + run.k
        least = max(patience.least, ITERATIONS_PER_DECADE * np.log10(self.cohort.n_subjects / 1e4))
        return run, run.converge(
            schedule, patience._replace(least=int(np.ceil(min(least, most))), most=most)
        )

    def _by_gibbs(self, start: Start, n_sources: int, patience: Patience) -> tuple[Run, bool]:
        options, algorithm = self.options, Gibbs(self.structure.likelihood)
        run = self._begin(algorithm, algorithm.pack(self.cohort), start, n_sources)
        n = options.iterations or GIBBS_ITERATIONS
        amplitude = 1.0 if options.amplitude is None else options.amplitude
        shape = amplitude, options.phase, options.period or n / 100
        run.advance(Schedule(round(GIBBS_BURN_IN * n), n // 40, *shape), n)

        # Random walks stall without a sign, so ask how far a scoring step would still go.
        scoring = self.scoring(start.parameters)
        probe = self._begin(scoring, self.packed, Start(run.state.parameters), n_sources)
        probe.advance(Schedule(burn_in=-(2**30)), 2 * scoring.block)
        remaining = probe.window()[0] / scoring.block
        return run, bool(remaining < max(1, 0.05 * sum(x.sum() for x in probe.problem.free)))
