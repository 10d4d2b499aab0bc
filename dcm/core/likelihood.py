"""The one likelihood: curves observed through outcomes, individual effects, and events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dcm.core.cohort import Cohort, Subjects, take
from dcm.core.effects import XI, Effects, Prior, from_z
from dcm.core.events import event_roots, log_entry, log_event
from dcm.core.parameters import Parameters
from dcm.core.residuals import Independent
from dcm.geometry import Geometry
from dcm.outcomes import Course, Outcome

Temperature = Array | float


class Subtype(NamedTuple):
    """What the likelihood needs of a subtype, with all sharing and constraints resolved."""

    rows: Float[Any, "*c d p+r"]  # the geometry's coefficients, then the form of the residuals
    prior: Prior
    noise: Float[Any, "*c d s"]
    log_weight: Float[Any, "*c x"]  # before `log_normaliser`

    def unstack(self) -> list["Subtype"]:
        return [take(self, c) for c in range(len(self.rows))]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Likelihood:
    """A model's fixed parts. Methods take one subtype and one z (n, m); `vmap` adds more."""

    geometry: Geometry
    residuals: Independent

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.residuals.outcomes

    def subtypes(self, parameters: Parameters) -> Subtype:
        """All subtypes, stacked on a leading axis."""
        c, d = parameters.n_subtypes, len(self.outcomes)

        def by_feature(*blocks: Array) -> Array:
            return jnp.hstack([jnp.broadcast_to(x, (d, x.shape[1])) for x in blocks if x.size])

        def resolve(own: Parameters) -> Subtype:
            rate = jnp.broadcast_to(jnp.exp(own.log_rate), d)
            reference = self.geometry.reference(own.level, rate, own.shifts, parameters.metric[0])
            return Subtype(
                by_feature(reference, own.form, own.regression, own.asymmetry, own.transform),
                Prior(own.mean, own.log_sigma, own.hazard, own.skew[0] if own.skew.size else None),
                by_feature(own.noise, own.residual),
                own.log_weight,
            )

        separate = parameters._replace(metric=None)
        return jax.vmap(resolve)(
            jax.tree.map(lambda x: jnp.broadcast_to(x, (c, *x.shape[1:])), separate)
        )

    def scores(self, subtype: Subtype, z: Float[Array, "v m"], offset: Array) -> Array:
        """All features (v, d) in the geometry's chart, given each visit's z."""
        return _per_value(self._score)(self._split(subtype)[0], z, offset)

    def jacobians(self, subtype: Subtype, z: Array, offset: Array) -> tuple[Array, Array, Array]:
        """`scores`, and their derivatives by own coefficients (v, d, p) and by z (v, d, m)."""
        differentiate = _per_value(jax.value_and_grad(self._score, (0, 1)))
        scores, (by_row, by_z) = differentiate(self._split(subtype)[0], z, offset)
        return scores, by_row, by_z

    def course(self, subtype: Subtype, scores: Array) -> Course:
        form = self._split(subtype)[1]
        return self.residuals.course(self.geometry.link, scores, form.T, subtype.noise.T)

    def log_terms(self, subtype: Subtype, scores: Array, cohort: Cohort) -> Float[Array, "v d"]:
        return self.residuals.log_terms(self.course(subtype, scores), cohort)

    def log_data(self, subtype: Subtype, z: Array, cohort: Cohort) -> Float[Array, " n"]:
        """log q(y | z), the papers' fit."""
        scores = self.scores(subtype, z[cohort.subject], cohort.offset)
        return cohort.total(self.log_terms(subtype, scores, cohort).sum(-1))

    def log_joint(
        self, subtype: Subtype, z: Array, cohort: Cohort, temperature: Temperature = 1.0
    ) -> Float[Array, " n"]:
        """log p(subtype, z, y), before `log_normaliser`."""
        latent = log_latent(subtype.prior, z, cohort.subjects, temperature)
        return log_weight(subtype, cohort.subjects) + latent + self.log_data(subtype, z, cohort)

    def _score(self, row: Array, z: Array, offset: Array) -> Array:
        effects = Effects.of(z)
        return self.geometry.score(row, effects.stage_after(offset), effects.sources)

    def _split(self, subtype: Subtype) -> tuple[Array, Array]:
        p = subtype.rows.shape[1] - self.residuals.n_form
        return subtype.rows[:, :p], subtype.rows[:, p:]


def log_latent(prior: Prior, z: Array, subjects: Subjects, temperature: Temperature) -> Array:
    """The tempered prior as a density of z, which brings the Jacobian exp(-xi); and the event."""
    latent = prior.log_prob(from_z(z, subjects.centre), subjects) / temperature - z[..., XI]
    if subjects.events is None:
        return latent
    return latent + log_event(prior.hazard, z, subjects.events)


def latent_roots(
    prior: Prior, z: Array, subjects: Subjects, temperature: Temperature
) -> tuple[Array, Array]:
    """Terms f and weights w, such that J = w ∇f gives the curvature of `log_latent` as JᵀJ."""
    terms = prior.standardise(from_z(z, subjects.centre), subjects)[0]
    own = terms, jnp.full_like(terms, temperature**-0.5)
    if subjects.events is None:
        return own
    return jax.tree.map(jnp.append, own, event_roots(prior.hazard, z, subjects.events))


def log_weight(subtype: Subtype, subjects: Subjects) -> Array:
    return (subjects.design * subtype.log_weight).sum(-1)


def log_normaliser(subtypes: Subtype, subjects: Subjects, n_points: int = 512) -> Array:
    """What turns weights into probabilities, and allows for left truncation on so many points."""
    terms = jax.vmap(log_weight, (0, None))(subtypes, subjects)
    if subjects.events is not None and subjects.events.selected is not None:
        terms += jax.vmap(lambda prior: log_entry(prior, subjects, n_points))(subtypes.prior)
    return jax.nn.logsumexp(terms, 0)


def _per_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(jax.vmap(function, (0, None, None)), (None, 0, 0))
