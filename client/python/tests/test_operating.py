import dataclasses
import subprocess
from datetime import timedelta

import latchq
import pytest


def test_settings_are_changed_kept_and_cleared(client, name):
    rate = latchq.Rate(30, timedelta(minutes=1))
    limits = {"max_in_flight": 2, "rate": rate, "max_messages": 5, "max_bytes": 10**6, "ttl": timedelta(days=1)}
    client.set_queue(name, max_attempts=3, backoff=0.5, max_backoff=60, dedup_window=30, **limits)
    rest = {"max_attempts": 3, "backoff": timedelta(seconds=0.5), "max_backoff": timedelta(minutes=1)}
    expected = latchq.QueueSettings(**rest, **limits, dedup_window=timedelta(seconds=30))
    assert client.set_queue(name).settings == expected
    cleared = client.set_queue(name, **dict.fromkeys(limits, 0))
    assert cleared.settings == dataclasses.replace(expected, **dict.fromkeys(limits))
    with pytest.raises(dataclasses.FrozenInstanceError):
        cleared.ready = 1


def test_purge_and_delete(client, name):
    client.publish_many(name, ["a", "b", "c"])
    [queue] = [queue for queue in client.queues() if queue.name == name]
    assert (queue.ready, queue.blocked_by) == (3, [latchq.Blocker("no_worker", None, None)])
    assert isinstance(queue.oldest_age, timedelta)
    assert client.purge_queue(name) == 3
    client.publish(name, "d")
    assert client.delete_queue(name) == 1
    with pytest.raises(latchq.NotFoundError):
        client.queue(name)


def test_dead_letters(client, name, eventually):
    client.publish_many(name, ["late"] * 1200 + ["bad", "too bad"])
    worker = client.worker()
    worker.handle(name)(lambda message: latchq.Reject(message.text))
    with worker:
        eventually(lambda: client.queue(name).dead == 1202)
    everything = client.dead_letters(name, limit=None)
    assert len(everything) == 1202 and client.dead_letters(name) == everything[:100]
    assert client.dead_letters(name, after_id=everything[0].id, limit=1100, since=3600) == everything[1:1101]
    assert [letter.body for letter in client.dead_letters(name, match="bad")] == [b"bad", b"too bad"]
    late, *_ = client.dead_summary(name)
    assert client.purge_dead(name, id=everything[0].id) == 1
    assert client.redrive(name, group=late, limit=10, rate=1000) == 10
    assert client.purge_dead(name, group=late) == 1189
    assert client.redrive(name) == 2


def test_pools(client, name, eventually):
    def pool():
        return next(pool for pool in client.pools() if pool.name == name)

    worker = client.worker(name=name, min=2, max=4, idle_timeout=60)
    worker.handle(name, consumer="biller", max=3)(print)
    worker.start()
    eventually(lambda: pool().use and pool().use.size == 2)
    assert pool().limits == latchq.PoolLimits(2, 4, timedelta(minutes=1))
    client.set_pool(name, max=8)
    client.set_pool(name, consumer="biller", max=6)
    assert (pool().limits.max, pool().handlers[0].limits.max) == (8, 6)
    client.set_pool(name, reset=True)
    assert pool().limits.max == 4


def test_status_and_doctor_give_the_release_and_the_rules(client, cluster):
    release = subprocess.check_output([cluster.program, "--version"], text=True).split()[1]
    status = client.status()
    [node] = status.nodes
    assert (node.release, node.mismatch) == (release, None)
    assert status.rules == node.newest_rules
    assert release in client.diagnose().releases


def test_status_and_doctor(client, queue, eventually):
    status = client.status()
    assert (status.leader, [(node.name, node.role) for node in status.nodes]) == ("n1", [("n1", "leader")])
    client.pause(queue)
    eventually(lambda: [it for it in client.diagnose(hold_age=0).findings if queue in " ".join(it.commands).split()])
    with pytest.raises(latchq.RefusedError):
        client.can_stop("n1")
    with pytest.raises(latchq.NotFoundError):
        client.remove_node("n9")
