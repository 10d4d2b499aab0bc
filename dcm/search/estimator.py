"""One SAEM run from one start, and what is known of its result."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from dcm.core import Gibbs, Model, Parameters, Resampling, Saem, SaemState, Schedule, Sinc
from dcm.core.parameters import flatten
from dcm.inference.panel import Packed, Panel, round_up
from dcm.inference.posterior import Posterior, compile_inference, infer
from dcm.options.fitting import Fitting
from dcm.runtime.compiler import compile_ahead, compiled, make_mesh, to_devices, using
from dcm.runtime.progress import report
from dcm.runtime.threads import threads
from dcm.search.convergence import Patience, Run, run_block
from dcm.search.separation import separated
from dcm.search.starts import Start
from dcm.search.structure import Structure, canonical, count_parameters

HOLD = 3  # iterations for which starting labels are kept
TEMPERED_PERIODS, PERIOD = 5, 8.0  # after which the sinc's swings are a thirtieth of its first
SETTLED = 0.01  # how near 1 a given schedule's temperature must stay, for a fit to converge
# The paper's algorithm: its iterations, and the shares of them for burn-in, labels and a period.
GIBBS_ITERATIONS, GIBBS_BURN_IN, GIBBS_HOLD, GIBBS_PERIOD = 4000, 0.8, 1 / 40, 1 / 100
STALL_PER_PARAMETER = 0.05  # log-likelihood that a scoring step may still gain after it
FROZEN = Sinc(burn_in=-(2**30))  # a gain of nearly zero
CLOSE = 5  # standard errors, and as many units of BIC
# Chains are slow to reach the posterior's far tails, which only a large cohort can show. It gets
# heavier proposals, and more iterations for each tenfold past 10,000 subjects.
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
    def model(self) -> Model:
        return self.estimator.structure.model(self.parameters, self.n_sources)

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.model.free, self.n_sources)

    @cached_property
    def rough(self) -> Posterior:
        return infer(self.model, self.estimator.panel, refine=False)

    @cached_property
    def posterior(self) -> Posterior:
        return infer(self.model, self.estimator.panel, begun=self.rough)

    @property
    def known(self) -> Posterior:
        """The best posterior that costs nothing more."""
        return vars(self).get("posterior") or self.rough

    @property
    def log_likelihood(self) -> float:
        """Precise enough to rank starts."""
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

    @cached_property
    def is_distinct(self) -> bool:
        """Whether every two of its subtypes are separated."""
        if self.parameters.n_subtypes == 1:
            return True
        pairs = separated(np.nan_to_num(self.rough.membership), self.estimator.panel.n_values)
        return bool(pairs[np.triu_indices_from(pairs, 1)].all())

    @property
    def is_eligible(self) -> bool:
        return self.estimator.options.is_papers or self.is_distinct

    def is_far_behind(self, simpler: "Estimate") -> bool:
        """Whether its further parameters earn less than half of what BIC asks of them."""
        return self.bic - simpler.bic > max((self.penalty - simpler.penalty) / 2, 0)

    @property
    def penalty(self) -> float:
        return self.n_parameters * float(np.log(self.estimator.panel.n_subjects))

    def bic_at(self, log_likelihood: float) -> float:
        return float(self.penalty - 2 * log_likelihood)


@dataclass(eq=False)
class Estimator:
    structure: Structure
    panel: Panel
    options: Fitting
    shape: tuple[int, int] | None = None  # of a batch, if not the panel's own
    compiled_widths: set[int] = field(default_factory=set)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    @cached_property
    def mesh(self) -> Mesh | None:
        return make_mesh()

    @cached_property
    def packed(self) -> Packed:
        n_devices = self.mesh.size if self.mesh else 1
        batches, *places = self.panel.pack(self.shape, n_devices).dealt(n_devices)
        with using(precision=self.options.precision):
            return Packed(to_devices(batches, self.mesh), *places)

    @property
    def scoring(self) -> Saem:
        """The default algorithm."""
        kernel = Resampling(stretch=STRETCH * (self.panel.n_subjects > LARGE_COHORT))
        return Saem(kernel, mesh=self.mesh)

    @property
    def saem(self) -> Saem:
        """The algorithm that the options ask for."""
        saem = Saem(Gibbs()) if self.options.algorithm == "gibbs" else self.scoring
        return replace(saem, kernel=self.options.sampler or saem.kernel, m_step=self.options.m_step)

    def model(self, start: Parameters, n_sources: int) -> Model:
        return self.structure.model(self.structure.constrain(start, n_sources), n_sources)

    def estimate(self, start: Start, n_sources: int, patience: Patience) -> Estimate:
        model, width = self.model(start.parameters, n_sources), start.parameters.n_sources
        if width not in self.compiled_widths:
            self.compiled_widths.add(width)
            threads().submit(compile_inference, model, self.panel)
        fit = self._by_gibbs if self.options.algorithm == "gibbs" else self._by_scoring
        with using(precision=self.options.precision):
            run, converged = fit(model, start.labels, patience)
        found = Parameters._make(x.astype(float) for x in run.parameters)
        found = canonical(found.with_sources(n_sources), model.likelihood.geometry.is_flat)
        trace = np.c_[run.trace.log_data, run.trace.log_prior].astype(float)
        return Estimate(self, found.with_sources(width), n_sources, converged, trace)

    def step_from(self, model: Model) -> Model:
        """After one block of iterations, which is enough from an optimum nearby."""
        with using(precision=self.options.precision):
            run = self._begin(self.saem, model, self.packed, None)
            run.advance(Sinc(), 1)
        return model._replace(parameters=Parameters._make(x.astype(float) for x in run.parameters))

    def compile_ahead(self, parameters: Parameters) -> None:
        """Have a spare core run the loop for this shape over no one."""
        if self.options.algorithm == "gibbs" or self.mesh:
            return
        state = _first_state(self.saem, self.model(parameters, 0), self.packed, None, [0, 0])
        nobody = to_devices(np.zeros(self.packed.slots.shape, bool), None)
        with using(precision=self.options.precision):
            batches = self.packed.batches._replace(present=nobody)
            compile_ahead(run_block, self.saem, state, batches)

    def _begin(self, saem: Saem, model: Model, packed: Packed, labels: np.ndarray | None) -> Run:
        key, c = self.rng.integers(2**32, size=2, dtype=np.uint32), model.parameters.n_subtypes
        doing = f"Subtypes: {c}, sources: {model.free.shifts[0, 0].sum()}"
        state = _first_state(saem, model, packed, labels, key)
        return Run(saem, state, packed.batches, lambda k: report(f"{doing}, iteration {k}"))

    def _by_scoring(
        self, model: Model, labels: np.ndarray | None, patience: Patience
    ) -> tuple[Run, bool]:
        run, options = self._begin(self.saem, model, self.packed, labels), self.options
        schedule, is_settled = options.schedule or Sinc(hold=HOLD), True
        if options.schedule:
            limit = options.iterations or patience.most
            is_tempered = np.abs(compiled(_temperatures)(schedule, np.arange(limit)) - 1) > SETTLED
            run.advance(schedule, len(np.trim_zeros(is_tempered, "b")))
            is_settled = not is_tempered[-1]
        elif options.amplitude:
            period = options.period or PERIOD
            tempered = Sinc(options.amplitude, options.phase, period, hold=HOLD)
            run.advance(tempered, min(round(TEMPERED_PERIODS * period), patience.most))
        most = options.iterations or patience.most + run.k
        for_size = np.ceil(ITERATIONS_PER_DECADE * np.log10(self.panel.n_subjects / 1e4))
        least = min(max(patience.least, int(for_size)), most)
        return run, run.converge(schedule, patience._replace(least=least, most=most)) and is_settled

    def _by_gibbs(
        self, model: Model, labels: np.ndarray | None, patience: Patience
    ) -> tuple[Run, bool]:
        options, sizes = self.options, (self.panel.n_subjects, len(self.panel.times))
        whole = self.panel.pack((round_up(sizes[0], 8), round_up(sizes[1], 8)))
        run, n = (
            self._begin(self.saem, model, whole, labels),
            options.iterations or GIBBS_ITERATIONS,
        )
        amplitude = 1.0 if options.amplitude is None else options.amplitude
        shape = amplitude, options.phase, options.period or GIBBS_PERIOD * n
        papers = Sinc(*shape, burn_in=round(GIBBS_BURN_IN * n), hold=int(GIBBS_HOLD * n))
        run.advance(options.schedule or papers, n)
        # Random walks stall without a sign, so ask how far a scoring step would still go.
        probe = self._begin(self.scoring, run.state.model, self.packed, None)
        probe.advance(FROZEN, 2 * probe.block)
        remaining = probe.window()[0] / probe.block
        return run, bool(remaining < max(1, STALL_PER_PARAMETER * flatten(model.free).sum()))


def _first_state(
    saem: Saem, model: Model, packed: Packed, labels: np.ndarray | None, key: ArrayLike
) -> SaemState:
    held = None if labels is None else labels[packed.slots]
    return saem.init(np.asarray(key, np.uint32), model, packed.batches, held)


def _temperatures(schedule: Schedule, iterations: jax.Array) -> jax.Array:
    return jax.vmap(schedule.temperature)(iterations)
