"""Array aliases, and the legend of every shape in the library.

N  rows of a prompt      D  input dimension      E  output dimension
Q  queries               T  tokens               W  model width
B  prompts in a batch    K  mixture components    C  classes
F  features              P  particles
"""

from typing import Any, TypeAlias

from jaxtyping import Array, Float, Int, PRNGKeyArray

Key: TypeAlias = PRNGKeyArray
Scalar: TypeAlias = Float[Array, ""]
Index: TypeAlias = Int[Array, ""] | int
Vector: TypeAlias = Float[Array, "D"]
Inputs: TypeAlias = Float[Array, "N D"]
Outputs: TypeAlias = Float[Array, "N E"]
Queries: TypeAlias = Float[Array, "Q D"]
Answers: TypeAlias = Float[Array, "Q E"]
Hidden: TypeAlias = Float[Array, "T W"]

# Pytrees of arrays, whose structure belongs to the learner or task that made them.
Params: TypeAlias = Any
Domain: TypeAlias = Any
Function: TypeAlias = Any
