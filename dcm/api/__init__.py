"""The verbs that users call. Input is checked before JAX is imported."""
