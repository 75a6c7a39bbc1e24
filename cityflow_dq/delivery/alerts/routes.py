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
_SCHEME_OR_VARIABLE = re.compile(r"[a-zA-Z0-9]{1,20}(?=://)|\$\{\w+\}")


@dataclass(frozen=True)
class Route:
    key: str  # names its outbox; a new password keeps the key, so queued alerts are still sent
    label: str
    declared: AlertRoute

    def watches(self, check: str) -> bool:
        patterns = self.declared.checks
        return not patterns or any(fnmatchcase(check, pattern) for pattern in patterns)

    def wants(self, status: str) -> bool:
        return status == "fail" or status == self.declared.severity


def routes_of(contract: Contract) -> list[Route]:
    """List the contract's routes, then one for each address in the environment variable."""
    given = [AlertRoute.model_validate({"url": url}) for url in os.environ.get(URL_VARIABLE, "").split()]
    routes: list[Route] = []
    same_key: Counter[str] = Counter()
    for origin, declared in (("the contract", contract.alerts), (URL_VARIABLE, given)):
        for number, route in enumerate(declared, 1):
            match = _SCHEME_OR_VARIABLE.match(route.url.get_secret_value())
            scheme = match[0] if match else "no scheme"
            key = fingerprint(origin, scheme if origin != URL_VARIABLE else "", route.severity, route.checks)
            same_key[key] += 1
            routes.append(Route(f"{key}-{same_key[key]}", f"route {number} of {origin} ({scheme})", route))
    return routes
