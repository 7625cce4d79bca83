"""Publishes, consumes behind a start latch, pauses and resumes, against the cluster at LATCHQ_SERVER."""

import os
import time

import latchq

client = latchq.connect(os.environ["LATCHQ_SERVER"])
worker = client.worker(max=4)
handled: list[int] = []


@worker.handle("orders", latches=["app-ready"])
def bill(order: latchq.Message) -> None:
    handled.append(int(order.body))


def publish(numbers: range) -> None:
    for number in numbers:
        client.publish("orders", str(number))


def counts() -> tuple[int, int, int]:
    orders = client.queue("orders")
    return orders.ready, orders.in_flight, orders.done


def wait_until_done(count: int) -> None:
    while client.queue("orders").done < count:
        time.sleep(0.01)


publish(range(100))
worker.start()
assert counts() == (100, 0, 0)

client.open_latch("app-ready")
wait_until_done(100)

with client.paused("orders", reason="schema change"):
    publish(range(100, 200))
    assert counts() == (100, 0, 100)

wait_until_done(200)
worker.stop()
assert sorted(handled) == list(range(200))
