"""nats-py with fast-ingest batch publishing (ADR-50), which it has no API for, spoken over its plain `publish`.

The whole run is one batch. Each reply subject gives the message's place in it, and the server confirms every so many.
"""

import json

import nats
from flow import Bodies, Plan
from nats_py import consume

__all__ = ["consume", "produce"]

# What a message does to its batch. The one that ends it is not stored.
START = 0
APPEND = 1
END = 3
# So many confirmations cover a full window. With fewer, the publisher would wait for each with nothing to send.
CONFIRMS_PER_WINDOW = 4


async def produce(plan: Plan, bodies: Bodies) -> None:
    async with await nats.connect(plan.address) as client:
        inbox = client.new_inbox()
        replies = await client.subscribe(f"{inbox}.>")
        # `fail` ends the batch if a message goes missing.
        prefix = f"{inbox}.{max(1, plan.window // CONFIRMS_PER_WINDOW)}.fail"

        async def confirmed_so_far() -> int:
            answer = json.loads((await replies.next_msg(timeout=None)).data)
            if "error" in answer or answer.get("type") not in ("ack", None):
                raise RuntimeError(f"NATS answered a publish with {answer}")
            return int(answer["seq" if "type" in answer else "count"])

        sent = confirmed = 0
        for body in bodies:
            sent += 1
            await client.publish(plan.queue, body, f"{prefix}.{sent}.{START if sent == 1 else APPEND}.$FI")
            while sent - confirmed >= plan.window:
                confirmed = await confirmed_so_far()
        await client.publish(plan.queue, b"", f"{prefix}.{sent + 1}.{END}.$FI")
        while confirmed < sent:
            confirmed = await confirmed_so_far()
