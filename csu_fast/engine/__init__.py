"""The convolution engine. docs/engine.md describes what it does, docs/architecture.md how.

A call passes through these modules in turn: `recording` and `rules` put off the torch calls that
the engine knows, `lowering` turns them into a `graph`, `gradients` derives the backward graph,
`passes` fuses both, and `plan` runs them natively. For a static module, `replay` repeats all that.
"""

from csu_fast.engine.accelerated import PRECISIONS, Accelerated, accelerate

__all__ = ["PRECISIONS", "Accelerated", "accelerate"]
