"""Reverse-mode differentiation of the IR. `masago.array.gradients` adds the rules for whole arrays.

`derivatives` is the one table of scalar derivatives. `sweep` takes cotangents back through code and its
branches, `elements` through what only element functions have, and `checkpoints` through a routine's loops.
"""
