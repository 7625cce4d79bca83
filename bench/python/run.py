"""One run of one driver, on a queue that exists. Prints how many messages a second were published, handled and
acknowledged. `latchq-bench python` starts the clusters and calls this.

This process consumes, and a child produces. A driver is a module with two functions, both plain or both async:

    produce(plan, bodies)        publishes every body, and waits for the confirmations
    consume(plan, tally, flow)   starts a consumer, calls `flow`, and waits until the cluster has the acknowledgements

`flow` blocks until all that the producer published has arrived, and returns how many messages that was. `consume`
returns the time at which it was finished, so that closing is not measured.
"""

import argparse
import importlib
import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import uvloop
from flow import Bodies, Plan, Tally

DRIVERS = ["latchq_blocking", "latchq_asyncio", "nats_py", "nats_py_batched", "rabbitmq_aio_pika"]


def call(driver: str, function: str, *arguments: object) -> Any:
    result = getattr(importlib.import_module(driver), function)(*arguments)
    return uvloop.run(result) if inspect.iscoroutine(result) else result


def produce(driver: str, plan: Plan) -> tuple[float, int]:
    bodies = Bodies(plan)
    call(driver, "produce", plan, bodies)
    return bodies.started, bodies.count


def rate(driver: str, plan: Plan) -> float:
    tally = Tally(plan)
    started = 0.0
    count = 0

    def flow() -> int:
        nonlocal started, count
        started, count = producer.submit(produce, driver, plan).result()
        tally.wait_for(count)
        return count

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as producer:
        # The monotonic clock is the machine's, so the two processes' readings can be compared.
        finished: float = call(driver, "consume", plan, tally, flow)
    return count / (finished - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("driver", choices=DRIVERS)
    parser.add_argument("address")
    parser.add_argument("queue")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--window", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = vars(parser.parse_args())
    print(rate(arguments.pop("driver"), Plan(**arguments)))


if __name__ == "__main__":
    main()
