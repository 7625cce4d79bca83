import asyncio
import contextvars
import ctypes
import datetime
import functools
import threading
from queue import SimpleQueue

import latchq
import pytest


@pytest.fixture(params=["plain", "async"])
def serve(request, client, queue):
    """Runs a function as one kind of handler, on a queue that allows one attempt."""

    def start(function, **settings):
        async def awaited(message):
            await asyncio.sleep(0)
            return function(message)

        client.set_queue(queue, max_attempts=settings.pop("max_attempts", 1))
        worker = client.worker()
        worker.handle(queue, **settings)(function if request.param == "plain" else awaited)
        worker.start()
        return worker

    return start


def test_a_message_has_what_was_published(serve, client, queue, eventually):
    seen = SimpleQueue()
    serve(seen.put)
    receipt = client.publish(queue, "héllo", key="k", headers={"a": "b"})
    message = seen.get()
    assert (message.text, message.queue, message.id, message.attempt) == ("héllo", queue, receipt.id, 1)
    assert (message.key, message.headers, message.fence > 0) == ("k", {"a": "b"}, True)
    eventually(lambda: client.queue(queue).done == 1)


def test_one_instance_runs_in_order_and_any_result_is_done(serve, client, queue, eventually):
    seen = []
    client.publish_many(queue, map(str, range(3000)))
    serve(lambda message: seen.append(int(message.body)) or False, max=1)
    eventually(lambda: client.queue(queue).done == 3000)
    assert seen == list(range(3000))


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_whatever_is_raised_is_kept_with_its_cause_last(serve, client, queue, eventually, caplog):
    causes = {
        "KeyError: 'sku'": KeyError("sku"),
        "ValueError: first": ValueError("first\nsecond"),
        "OSError: bad \\udcff name": OSError("bad \udcff name"),
        "ValueError: " + "x" * 228: ValueError("x" * 5000),
        "SystemExit: 3": SystemExit(3),
        "KeyboardInterrupt": KeyboardInterrupt(),
        "asyncio.exceptions.CancelledError": asyncio.CancelledError(),
        "GeneratorExit": GeneratorExit(),
        f"{__name__}.Unprintable: <exception str() failed>": Unprintable(),
    }

    def fail(message):
        raise list(causes.values())[int(message.body)]

    serve(fail, max=1)
    client.publish_many(queue, map(str, range(len(causes))))
    eventually(lambda: client.queue(queue).dead == len(causes))
    assert {group.error[:100] for group in client.dead_summary(queue)} == {cause[:100] for cause in causes}
    error = client.dead_letters(queue)[0].error
    assert error.startswith("Traceback") and "in fail" in error and "_instance_handles" not in error
    assert [record.name for record in caplog.records if record.exc_info] == ["latchq"] * len(causes)


def test_snooze_retry_and_reject(serve, client, queue, eventually):
    answers, attempts = [latchq.Snooze(0.01), latchq.Retry("busy", delay=0), latchq.Reject("no such customer")], []

    def answer(message):
        attempts.append(message.attempt)
        raise answers.pop(0)

    client.set_queue(queue, backoff=600)
    serve(answer, max_attempts=25)
    client.publish(queue, "x")
    [letter] = eventually(lambda: client.dead_letters(queue))
    assert (attempts, letter.reason) == ([1, 1, 2], "rejected")
    assert letter.error.endswith("Reject: no such customer")


def test_a_snooze_waits_and_counts_when_it_is_returned(serve, client, queue, eventually):
    serve(lambda message: latchq.Snooze(delay=3600) if message.body else latchq.Reject)
    client.publish_many(queue, ["snooze", ""])
    eventually(lambda: (state := client.queue(queue)).delayed == state.dead == 1)


def test_follow_ups_are_published_with_done_or_not_at_all(serve, client, queue, eventually):
    client.subscribe(queue, f"{queue}-next")

    class Billed(latchq.Done):
        pass

    def split(message):
        second = message.body or {"not": "a body"}
        return Billed().publish(f"{queue}-next", "first", key="k").publish(latchq.Topic(queue), second)

    serve(split)
    client.publish_many(queue, ["second", ""])
    eventually(lambda: (state := client.queue(queue)).done == state.dead == 1)
    assert [(it.body, it.key) for it in client.peek(f"{queue}-next")] == [(b"first", "k"), (b"second", None)]
    assert "TypeError" in client.dead_summary(queue)[0].error


def test_a_coroutine_that_is_returned_is_a_failure(serve, client, queue, eventually):
    serve(lambda message: asyncio.sleep(0))
    client.publish(queue, "x")
    assert "returned a coroutine" in eventually(lambda: client.dead_summary(queue))[0].error


def test_a_handler_may_stop_its_own_worker(serve, client, queue):
    worker = serve(lambda message: worker.stop())
    client.publish(queue, "x")
    worker.run()
    assert client.queue(queue).done == 1


def test_partials_and_objects_may_be_async(client, name, eventually):
    class Biller:
        async def __call__(self, message):
            await asyncio.sleep(0)

    async def mail(sender, message):
        await asyncio.sleep(0)

    worker = client.worker()
    for suffix, function in {"a": Biller(), "b": functools.partial(mail, "me")}.items():
        worker.handle(name + suffix)(function)
        client.publish(name + suffix, "x")
    with worker:
        eventually(lambda: client.queue(f"{name}a").done == client.queue(f"{name}b").done == 1)
    eventually(lambda: {thread.name for thread in threading.enumerate() if "latchq" in thread.name} == {"latchq-log"})


def test_the_lease_is_renewed_while_a_handler_holds_the_gil(client, queue, eventually):
    worker, runs = client.worker(lease=2), []

    @worker.handle(queue)
    def hog(message):
        ctypes.PyDLL(None).sleep(5)
        runs.append(message.should_stop)

    with worker:
        client.publish(queue, "x")
        eventually(lambda: client.queue(queue).done == 1)
    assert runs == [False]


def test_a_thread_keeps_its_delivery_past_its_timeout_and_a_pause_waits(client, queue, eventually):
    worker, told, release = client.worker(), threading.Event(), threading.Event()

    @worker.handle(queue, timeout=0.1)
    def stubborn(message):
        if message.wait_for_stop() and message.should_stop:
            told.set()
        release.wait()

    receipt = client.publish(queue, "x")
    with worker:
        told.wait()
        with pytest.raises(latchq.DrainTimeoutError) as timed_out:
            client.pause(queue, timeout=0.2)
        release.set()
        assert [running.message_id for running in timed_out.value.drain.running] == [receipt.id]
        assert client.pause(queue).drain.state == "drained"
    assert client.queue(queue).done == 1


def test_an_async_handler_is_cancelled_at_its_timeout_and_the_next_is_not(client, queue, eventually):
    client.set_queue(queue, max_attempts=1)
    worker = client.worker(max=1)

    @worker.handle(queue, timeout=1)
    async def slow(message):
        await asyncio.sleep(float(message.body))

    client.publish_many(queue, ["3600", "0.001", "3600"])
    with worker:
        eventually(lambda: (state := client.queue(queue)).dead + state.done == 3)
    assert [(group.count, "timed out" in group.error) for group in client.dead_summary(queue)] == [(2, True)]


def test_a_message_that_a_blocked_loop_never_began_spends_no_attempt(client, queue, eventually):
    client.set_queue(queue, max_attempts=1)
    worker = client.worker(max=8)

    @worker.handle(queue, timeout=0.1)
    async def blocks_the_loop(message):
        message.wait_for_stop(datetime.timedelta(hours=1))

    client.publish_many(queue, map(str, range(8)))
    with worker:
        eventually(lambda: (state := client.queue(queue)).dead + state.done == 8)
    assert client.queue(queue).dead == 0


async def test_async_handlers_run_on_the_callers_loop_and_plain_ones_do_not(cluster, name):
    loop, seen, setting = asyncio.get_running_loop(), asyncio.Queue(), contextvars.ContextVar("setting")
    setting.set("inherited")
    async with cluster.connect_aio() as client:
        worker = client.worker()

        @worker.handle(name)
        async def awaited(message):
            await seen.put((asyncio.get_running_loop(), setting.get()))

        @worker.handle(f"{name}-plain")
        def plain(message):
            loop.call_soon_threadsafe(seen.put_nowait, threading.current_thread())

        await worker.start()
        await client.publish(name, "x")
        assert await seen.get() == (loop, "inherited")
        await client.publish(f"{name}-plain", "x")
        assert await seen.get() is not threading.current_thread()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_handler_that_never_suspends_lets_the_loop_turn(cluster, name):
    turns, turn_of_message = 0, []
    async with cluster.connect_aio() as client:
        await client.publish_many(name, [b""] * 2000)
        worker = client.worker(max=1)

        @worker.handle(name)
        async def busy(message):
            turn_of_message.append(turns)
            ctypes.PyDLL(None).usleep(200)

        await worker.start()
        while len(turn_of_message) < 2000:
            turns += 1
            await asyncio.sleep(0)
    # Each takes at least a fifth of a millisecond.
    assert max(map(turn_of_message.count, turn_of_message)) <= 6


@pytest.mark.parametrize("how", ["grace ends", "stop now", "run is cancelled"])
async def test_a_stop_cancels_and_spends_no_attempt(cluster, name, how):
    started = asyncio.Event()
    async with cluster.connect_aio() as client:
        worker = client.worker(grace=3600 if how == "stop now" else 0.1)

        @worker.handle(name)
        async def endless(message):
            started.set()
            await asyncio.Future()

        await client.publish(name, "x")
        running = asyncio.create_task(worker.run())
        await started.wait()
        if how == "run is cancelled":
            running.cancel()
        else:
            await worker.stop(now=how == "stop now")
        await asyncio.wait([running])
        assert running.cancelled() if how == "run is cancelled" else running.result() is None
        assert [(it.state, it.attempts, it.losses) for it in await client.peek(name)] == [("ready", 0, 0)]
