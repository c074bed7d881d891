"""A JAX target for irimport that computes with primitives alone. See docs/targets.md."""

from irimport_jax.target import JaxTarget

__all__ = ["JAX", "JaxTarget"]

JAX = JaxTarget("jax")
