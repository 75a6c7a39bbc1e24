"""A script that sends one message through Apprise: the job on standard input, the outcome on standard output.

It is a process of its own so that it can be ended when a service hangs, and so that what Apprise, urllib3
and smtplib log, addresses included, never reaches the pipeline's log handlers.
"""

import json
import os
import re
import sys
from threading import Timer
from typing import Any

SENT, BAD_ADDRESS, FAILED = "sent", "bad-address", "failed"


def send(job: dict[str, Any]) -> str:
    import apprise

    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="CityFlow DQ", app_desc="CityFlow DQ"))
    if not sender.add(job["address"]):
        return BAD_ADDRESS
    longest = min(sender[n].body_maxlen for n in range(len(sender)))
    body = next((body for body in job["bodies"] if len(body) <= longest), job["bodies"][-1])
    outcome = sender.notify(body, job["title"], job["tone"], body_format=apprise.NotifyFormat.TEXT)
    status = re.search(r"error=([1-5]\d\d)\b", " ".join(entry.message for entry in outcome.logs()))
    return SENT if outcome else status[1] if status else FAILED


if __name__ == "__main__":
    given = json.load(sys.stdin)
    watchdog = Timer(given["seconds"] + 1, os._exit, [1])  # in case the run that would end it is killed
    watchdog.daemon = True
    watchdog.start()
    print(send(given), flush=True)
    os._exit(0)
