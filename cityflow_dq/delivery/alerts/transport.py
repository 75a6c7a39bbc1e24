"""Send a message within a time limit. A failure is described without the address, which is a secret."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from cityflow_dq.delivery.alerts import sender
from cityflow_dq.results import Record

TIME_LIMIT_SECONDS = 20.0  # a service that hangs delays the end of a run by this much
_MOST_RETRIES = 10  # a recipient who keeps refusing what the others accept probably does not exist


@dataclass(frozen=True)
class Topic:
    """One check's part of a message, for a service that opens and resolves an incident for each."""

    key: str
    title: str
    body: str
    tone: str


@dataclass(frozen=True)
class Message:
    title: str
    bodies: list[str]  # longest first
    tone: str  # Apprise's notification type
    topics: list[Topic] = field(default_factory=list)


@dataclass(frozen=True)
class Failure:
    problem: str
    reached: list[str] = field(default_factory=list)  # digests of the recipients that have the message anyway


class PartlySent(Record):
    """A message that only some of a route's recipients accepted."""

    message: Message
    reached: list[str]
    retries: int = 0


def send(address: str, message: Message, reached: Sequence[str] = ()) -> Failure | None:
    """Send the message to the recipients that it has not yet reached."""
    job = {"address": address, "seconds": TIME_LIMIT_SECONDS, "reached": reached, **asdict(message)}
    try:
        done = subprocess.run(
            [sys.executable, "-P", sender.__file__],
            input=json.dumps(job).encode(),
            capture_output=True,
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Failure(f"it did not answer in {TIME_LIMIT_SECONDS:g} seconds")
    except OSError as error:
        return Failure(f"the process that sends it could not start ({error.strerror})")
    if done.returncode:
        return Failure("Apprise crashed")
    outcome = json.loads(done.stdout.splitlines()[-1])
    return Failure(**outcome) if outcome["problem"] else None


def retry_partly_sent(address: str, partly_sent: Sequence[PartlySent]) -> list[PartlySent]:
    """Resend messages to the recipients that lack them, until one fails. Return those to try again later."""
    for number, each in enumerate(partly_sent):
        if failure := send(address, each.message, each.reached):
            each.reached = failure.reached or each.reached
            unsent = partly_sent[number:]
            for left in unsent:
                left.retries += 1
            return [left for left in unsent if left.retries < _MOST_RETRIES]
    return []
