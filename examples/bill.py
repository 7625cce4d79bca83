"""A resident handler: latchq work orders --resident -- python3 examples/bill.py"""

import json
import os
import sys
from typing import Any


def bill(message: dict[str, Any]) -> dict[str, str]:
    try:
        order = json.loads(message["body"])
        print(f"billed {order['customer']} {order['amount']}", flush=True)
    except (KeyError, TypeError, ValueError) as error:
        return {"outcome": "reject", "error": f"not an order: {error!r}"}
    return {"outcome": "done"}


def main() -> None:
    with os.fdopen(3, "w", buffering=1) as replies:
        for line in sys.stdin.buffer:
            replies.write(json.dumps(bill(json.loads(line))) + "\n")


if __name__ == "__main__":
    main()
