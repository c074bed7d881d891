"""A JAX target for irimport, made of the primitives alone. docs/targets.md is its tutorial."""

from irimport_jax.target import JaxTarget

__all__ = ["JAX", "JaxTarget"]

JAX = JaxTarget("jax")
