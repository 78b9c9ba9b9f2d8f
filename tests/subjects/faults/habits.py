"""Mixins that give a faulty kernel a memory of earlier calls, or bad luck."""

from functools import cached_property

import numpy as np

from .memory import Pool


class Pooled:
    @cached_property
    def pool(self):
        return Pool()


class Racy:
    """Races are lost at random, but from a fixed seed, so that a score can be repeated."""

    @cached_property
    def scheduler(self):
        return np.random.default_rng(0)

    def loses_race(self, chance):
        return self.scheduler.random() < chance
