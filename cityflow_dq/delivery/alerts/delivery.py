"""Send a message to a route, within a time limit, and say what went wrong without its address."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from cityflow_dq.delivery.alerts import sender
from cityflow_dq.results import Record

TIME_LIMIT_SECONDS = 20.0
_MOST_RETRIES = 10  # for a recipient who refuses what the others took, and so probably does not exist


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
    """A message that only some of a route's recipients took."""

    message: Message
    reached: list[str]
    retries: int = 0


def deliver(address: str, message: Message, reached: Sequence[str] = ()) -> Failure | None:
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
    """Offer messages again to the recipients that lack them, until one fails. Give those that are still owed."""
    for number, each in enumerate(partly_sent):
        if failure := deliver(address, each.message, each.reached):
            each.reached = failure.reached or each.reached
            for owed in partly_sent[number:]:
                owed.retries += 1
            return [owed for owed in partly_sent[number:] if owed.retries < _MOST_RETRIES]
    return []
