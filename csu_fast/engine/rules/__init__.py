"""The torch calls that the engine takes. A rule checks its arguments and records the call, or
returns None: PyTorch then runs it, and raises its usual error if the call is wrong.
"""

from csu_fast.engine.rules import arithmetic, convolutions, geometry

CONVOLUTION_RULES = convolutions.RULES
RULES = {**convolutions.RULES, **arithmetic.RULES, **geometry.RULES}
