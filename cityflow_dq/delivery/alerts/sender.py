"""A script that sends one message through Apprise: the job on standard input, the outcome on standard output.

It is a process of its own so that it can be ended when a service hangs, and so that what Apprise, urllib3
and smtplib log, addresses included, never reaches the pipeline's log handlers.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from hashlib import sha256
from threading import Timer
from typing import Any

# What Apprise logs when a mail server accepts a message for only some of its addresses.
_PARTLY_REFUSED = re.compile(r'was refused:.*\nSending email to "(.*)" failed')


def send(job: dict[str, Any]) -> dict[str, Any]:
    """Send the message. Return the `problem`, if any, and a digest of each recipient that it has `reached`."""
    import apprise

    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="CityFlow DQ", app_desc="CityFlow DQ"))
    if not sender.add(job["address"]):
        return {"problem": "Apprise does not understand its address", "reached": []}
    reached, problem = set(job["reached"]), None
    for number in range(len(sender)):
        service: Any = sender[number]
        # Apprise calls these two, to skip the recipients that have the message and to record new ones.
        service.is_delivered = lambda target, *_, **__: _digest(target) in reached
        service.mark_delivered = lambda target, *_, **__: reached.add(_digest(target))
        for title, body, tone in _notifications(service, job):
            alone = apprise.Apprise(service)
            if not (outcome := alone.notify(body, title, tone, body_format=apprise.NotifyFormat.TEXT)):
                log = "\n".join(entry.message for entry in outcome.logs())
                reached.update(map(_digest, _PARTLY_REFUSED.findall(log)))
                status = re.search(r"error=([1-5]\d\d)\b", log)
                problem = "it could not be reached, or refused the message"
                if status:
                    problem = f"it answered HTTP {status[1]}"
    return {"problem": problem, "reached": sorted(reached)}


def _notifications(service: Any, job: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Shape the message for a service, and yield each title, body and tone to send."""
    bodies, kind = job["bodies"], type(service).__name__
    if kind == "NotifyPagerDuty":
        service.action = "map"  # a success resolves the incident that has its key
        key_in_address = service.dedup
        for topic in job["topics"]:
            service.dedup = key_in_address or topic["key"]
            yield topic["title"], topic["body"], topic["tone"]
        return
    if kind == "NotifyWorkflows":  # Teams joins lines that have no blank one between them
        bodies = [re.sub(r"\n+", "\n\n", body) for body in bodies]
    body = next((body for body in bodies if len(body) <= service.body_maxlen), bodies[-1])
    yield job["title"], body, job["tone"]


def _digest(recipient: object) -> str:
    return sha256(str(recipient).encode()).hexdigest()[:16]


if __name__ == "__main__":
    given = json.load(sys.stdin)
    watchdog = Timer(given["seconds"] + 1, os._exit, [1])  # ends this process if its parent was killed
    watchdog.daemon = True
    watchdog.start()
    print(f"\n{json.dumps(send(given))}", flush=True)
    os._exit(0)
