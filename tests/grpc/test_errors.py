"""Statuses and their standard details, as a generated client sees them."""

import re

import grpc
import pytest


@pytest.mark.parametrize(
    ("call", "fields", "expected"),
    [
        ("Publish", {}, "INVALID_ARGUMENT INVALID"),
        ("Publish", {"part": {"queue": "no spaces", "messages": [{}]}}, "INVALID_ARGUMENT INVALID"),
        ("Publish", {"part": {"topic": "unheard", "messages": [{}]}}, "FAILED_PRECONDITION NO_SUBSCRIBER"),
        ("Receive", {}, "INVALID_ARGUMENT INVALID"),
        ("Receive", {"subscription": {"queue": "q"}, "wait_ms": 60_001}, "INVALID_ARGUMENT INVALID"),
        ("Extend", {"receipt": "nonsense"}, "INVALID_ARGUMENT INVALID"),
        ("Extend", {"receipt": "1-1"}, "FAILED_PRECONDITION WORKER_GONE"),
        ("Settle", {"receipts": ["1-1"]}, "INVALID_ARGUMENT INVALID"),
        ("Settle", {"receipts": ["1-1", "2-2"], "outcome": "OUTCOME_DONE"}, "INVALID_ARGUMENT INVALID"),
        ("Pause", {"targets": [{"kind": "TARGET_KIND_QUEUE", "name": "misspelt"}]}, "NOT_FOUND UNKNOWN_NAME"),
    ],
)
def test_a_refusal_is_the_same_on_every_node(nodes, failure, call, fields, expected):
    assert [failure(getattr(node, call), **fields) for node in nodes] == [expected] * 3


def test_a_full_queue_takes_none_of_a_publish(nodes, queue, failure):
    nodes[0].SetQueue(queue=queue, settings={"max_messages": 1})
    for node in nodes:
        assert failure(node.Publish, part={"queue": queue, "messages": [{}, {}]}) == "RESOURCE_EXHAUSTED QUEUE_FULL"
    assert nodes[0].GetQueue(queue=queue).queue.published == 0


def test_a_request_over_the_limit_is_out_of_range(nodes, queue):
    with pytest.raises(grpc.RpcError) as raised:
        nodes[0].Publish(part={"queue": queue, "messages": [{"body": bytes(6 << 20)}] * 2})
    assert raised.value.code() == grpc.StatusCode.OUT_OF_RANGE


def test_a_token_reaches_what_its_roles_and_prefix_allow(secure_cluster, connect, failure, eventually):
    directory, node = secure_cluster.credentials, secure_cluster.nodes[1]
    tls = grpc.ssl_channel_credentials((directory / "ca.pem").read_bytes())

    def holding(token):
        return connect(node, grpc.composite_channel_credentials(tls, grpc.access_token_call_credentials(token)))

    secure_cluster.cli("credentials", "token", directory, "shop", "--role", "publish,consume", "--prefix", "shop.")
    shop, part = holding((directory / "shop.token").read_text().strip()), {"queue": "shop.orders", "messages": [{}]}
    eventually(lambda: not shop.start("Publish", part=part).exception())
    [received] = shop.Receive(subscription={"queue": "shop.orders"}, wait_ms=60_000).messages
    shop.Extend(receipt=received.receipt)
    assert shop.Settle(receipts=[received.receipt], outcome="OUTCOME_DONE").settled

    assert failure(shop.Receive, subscription={"queue": "payroll"}) == "PERMISSION_DENIED DENIED"
    assert failure(shop.SetQueue, queue="shop.orders") == "PERMISSION_DENIED DENIED"
    assert failure(holding("wrong").Publish, part=part) == "UNAUTHENTICATED UNKNOWN_TOKEN"
    assert failure(connect(node, tls).Publish, part=part) == "UNAUTHENTICATED NO_TOKEN"


def test_the_manual_lists_every_reason(pytestconfig):
    server = pytestconfig.rootpath / "node/server/src"
    # The console's HTTP errors never reach a gRPC caller.
    source = "".join(file.read_text() for file in server.rglob("*.rs") if not file.is_relative_to(server / "web"))
    pairs = re.findall(r'Code::(\w+),\s+(?:"|reason::)?([A-Z_]+)\b', source)
    given = {(re.sub(r"\B([A-Z])", r"_\1", code).upper(), reason) for code, reason in pairs}
    page = (pytestconfig.rootpath / "docs/grpc.md").read_text()
    assert set(re.findall(r"^\| `([A-Z_]+)` \| `([A-Z_]+)` \|", page, re.MULTILINE)) == given
