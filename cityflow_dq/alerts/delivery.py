"""Send a message to a route, within a time limit, and say what went wrong without its address."""

import json
import subprocess
import sys
from dataclasses import asdict

from cityflow_dq.alerts import sender
from cityflow_dq.alerts.message import Message

TIME_LIMIT_SECONDS = 20.0


def deliver(address: str, message: Message) -> str | None:
    """Send the message. Give why that failed, or None."""
    job = {"address": address, "seconds": TIME_LIMIT_SECONDS, **asdict(message)}
    try:
        done = subprocess.run(
            [sys.executable, "-P", sender.__file__],
            input=json.dumps(job).encode(),
            capture_output=True,
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not answer in {TIME_LIMIT_SECONDS:g} seconds"
    except OSError as error:
        return f"the process that sends it could not start ({error.strerror})"
    outcome = "".join(done.stdout.decode(errors="replace").split()[-1:])
    if outcome == sender.SENT:
        return None
    if outcome == sender.BAD_ADDRESS:
        return "Apprise does not understand its address"
    if len(outcome) == 3 and outcome.isdigit():
        return f"it answered HTTP {outcome}"
    return (
        "it could not be reached, or refused the message" if outcome == sender.FAILED else "Apprise crashed"
    )
