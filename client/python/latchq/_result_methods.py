"""The methods of the generated classes in `results`, which inherit them."""

from __future__ import annotations

from typing import cast

# The two modules import each other, so this one uses `results` only inside its methods.
from . import results


class TargetMethods:
    @staticmethod
    def cluster() -> results.Target:
        return results.Target("cluster")

    @staticmethod
    def queue(name: str) -> results.Target:
        return results.Target("queue", name)

    @staticmethod
    def consumer(name: str) -> results.Target:
        return results.Target("consumer", name)

    @staticmethod
    def worker(name: str) -> results.Target:
        return results.Target("worker", name)

    @staticmethod
    def latch(name: str) -> results.Target:
        return results.Target("latch", name)

    def __str__(self) -> str:
        target = cast(results.Target, self)
        return f"{target.kind} {target.name}".rstrip()
