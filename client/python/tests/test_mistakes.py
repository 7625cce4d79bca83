import math

import latchq
import pytest


def generator(message):
    yield


async def async_generator(message):
    yield


WRONG_TYPES = {
    "a body is bytes or str": lambda client: client.publish("q", {"sku": 7}),
    "not NoneType": lambda client: client.send("q", None),
    "latchq.Topic": lambda client: client.send(b"q", "x"),
    "no option 'dealy'": lambda client: client.publish("q", "x", dealy=5),
    "seconds or a timedelta": lambda client: client.publish("q", "x", delay="5s"),
    "not bool": lambda client: client.worker(grace=True),
    "expected a string": lambda client: client.publish("q", "x", headers={"count": 1}),
    "iterable of bodies": lambda client: client.publish_many("q", "one body"),
    "latchq.Target": lambda client: client.pause(["a", "b"]),
    r"parties takes a list": lambda client: client.create_latch("l", parties="a,b"),
    r"write \['app-ready'\]": lambda client: client.worker().handle("q", latches="app-ready"),
    "name of a queue": lambda client: client.worker().handle(print),
    "^generator is a generator": lambda client: client.worker().handle("q")(generator),
    "async_generator is a generator": lambda client: client.worker().handle("q")(async_generator),
    "must take one argument": lambda client: client.worker().handle("q")(lambda: None),
    "a handler is a function": lambda client: client.worker().handle("q")(None),
    "server is an address": lambda client: latchq.connect(7400),
    "whole number": lambda client: client.set_queue("q", rate=0.5),
    "unexpected keyword argument 'max_attemps'": lambda client: client.set_queue("q", max_attemps=3),
    "settings.max_attempts: invalid type": lambda client: client.set_queue("q", max_attempts="3"),
    "^ttl is a number of seconds": lambda client: client.set_queue("q", ttl="1h"),
}

BAD_VALUES = {
    "empty name": lambda client: client.publish("", "x"),
    "spaces": lambda client: client.publish("two words", "x"),
    "large body": lambda client: client.publish("q", bytes(9 << 20)),
    "priority": lambda client: client.publish("q", "x", priority=10),
    "negative priority": lambda client: client.publish("q", "x", priority=-1),
    "negative delay": lambda client: client.publish("q", "x", delay=-1),
    "nan": lambda client: client.publish("q", "x", delay=math.nan),
    "long delay": lambda client: client.publish("q", "x", delay=1e300),
    "no target": lambda client: client.pause(),
    "unknown kind": lambda client: client.pause(latchq.Target("topic", "t")),
    "no handler": lambda client: client.worker().start(),
    "address": lambda client: latchq.connect("no port"),
    "no address": lambda client: latchq.connect([]),
    "timeout": lambda client: latchq.connect("127.0.0.1:1", timeout=0),
}


@pytest.mark.parametrize("words", WRONG_TYPES)
def test_a_wrong_type_is_named(client, words):
    with pytest.raises(TypeError, match=words):
        WRONG_TYPES[words](client)


@pytest.mark.parametrize("mistake", BAD_VALUES)
def test_a_bad_value_is_invalid(client, mistake):
    with pytest.raises(latchq.InvalidError):
        BAD_VALUES[mistake](client)


def test_a_worker_starts_once_with_the_handlers_that_it_has(client, name):
    worker = client.worker()
    with pytest.raises(latchq.InvalidError):
        worker.start()
    worker.handle(name)(print)
    worker.start()
    with pytest.raises(latchq.RefusedError, match="add its handlers first"):
        worker.handle(name)(print)
    with pytest.raises(latchq.RefusedError, match="only once"):
        worker.start()
    worker.stop()
    worker.stop()


def test_a_stop_that_overtakes_the_run_ends_it(client, name):
    worker = client.worker()
    worker.handle(name)(print)
    worker.stop()
    worker.run()
