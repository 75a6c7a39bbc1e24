"""Where alerts go. An address is a secret, so a route is known by its position and its scheme."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cityflow_dq.contract import Contract
from cityflow_dq.contract.parts import AlertRoute
from cityflow_dq.fingerprint import fingerprint

URL_VARIABLE = "CITYFLOW_ALERT_URL"
_KIND = re.compile(r"[a-zA-Z0-9]{1,20}(?=://)|\$\{\w+\}")


@dataclass(frozen=True)
class Route:
    key: str  # names its outbox; it outlives a change of password, so that what waits is still sent
    label: str
    declared: AlertRoute

    def watches(self, check: str) -> bool:
        patterns = self.declared.checks
        return not patterns or any(fnmatchcase(check, pattern) for pattern in patterns)

    def hears(self, status: str) -> bool:
        return status == "fail" or status == self.declared.severity


def routes_of(contract: Contract) -> list[Route]:
    """List the contract's routes, then one for each address in the environment variable."""
    given = [AlertRoute.model_validate({"url": url}) for url in os.environ.get(URL_VARIABLE, "").split()]
    routes: list[Route] = []
    alike: Counter[str] = Counter()
    for origin, declared in (("the contract", contract.alerts), (URL_VARIABLE, given)):
        for number, route in enumerate(declared, 1):
            match = _KIND.match(route.url.get_secret_value())
            kind = match[0] if match else "no scheme"
            key = fingerprint(origin, kind if origin != URL_VARIABLE else "", route.severity, route.checks)
            alike[key] += 1
            routes.append(Route(f"{key}-{alike[key]}", f"route {number} of {origin} ({kind})", route))
    return routes
