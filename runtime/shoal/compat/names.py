"""The modules of Ray's that the alias answers for, under the name that the manual gives them."""

from shoal.compat.origins import ORIGINS

MODULES = tuple(ORIGINS)
