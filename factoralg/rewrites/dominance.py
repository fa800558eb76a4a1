"""placeholder"""

from factoralg.rewrites.protocol import Goal


class Dominance:
    name = "dominated states"
    preserves = frozenset({Goal.BEST, Goal.TIES})

    def apply(self, problem, request, limits):
        return None
