"""Row checks made of other row checks, in SQL's three-valued logic."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from cityflow_dq.checks.base import Scope, by_kind
from cityflow_dq.checks.rows import RowCheck

_WHOLE_CHECK_KEYS = ("quarantine", "repair", "warn_above", "fail_above", "input_of", "output_of")


def _as_part(value: Any) -> RowCheck:
    if not isinstance(part := by_kind(value), RowCheck):
        raise ValueError(f"a part must be a row check, and {part.kind} is not one")
    for key in _WHOLE_CHECK_KEYS:
        if getattr(part, key) is not None and getattr(part, key) is not False:  # a threshold of 0 is set
            raise ValueError(f"{key} belongs on the combined check, not on one of its parts")
    return part


def _numbered_if_listed(parts: Any) -> Any:
    return {f"part_{n}": part for n, part in enumerate(parts, 1)} if isinstance(parts, list) else parts


CheckPart = Annotated[SerializeAsAny[RowCheck], BeforeValidator(_as_part)]


def part_verdict(part: RowCheck, scope: Scope) -> str:
    """Give SQL for a part's verdict, under its own `where` and `nulls`."""
    verdict = part.verdict(scope)
    if part.nulls == "fail":
        verdict = f"coalesce({verdict}, nullif({scope.unreadable(part.columns_used(scope))}, true))"
    return f"(NOT {part.covers(scope)} OR ({verdict}))"


class Combined(RowCheck):
    """A row check that is made of other row checks, its parts."""

    def named_columns(self) -> list[str]:
        return [column for part in self.parts().values() for column in part.named_columns()]

    def columns_among(self, columns: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(c for part in self.parts().values() for c in part.columns_among(columns)))

    def verdict(self, scope: Scope) -> str:
        return self.holds(scope)  # each part sets its own unreadable values aside

    def part_failures(self, scope: Scope) -> dict[str, str]:
        return {name: f"NOT {part_verdict(part, scope)}" for name, part in self.parts().items()}


class Joined(Combined):
    of: Annotated[
        dict[str, CheckPart],
        BeforeValidator(_numbered_if_listed, json_schema_input_type=dict[str, CheckPart] | list[CheckPart]),
    ] = Field(min_length=1)
    word: ClassVar[str]  # SQL's operator between the parts

    def parts(self) -> dict[str, RowCheck]:
        return self.of

    def holds(self, scope: Scope) -> str:
        return f" {self.word} ".join(part_verdict(part, scope) for part in self.of.values())

    def expectation(self) -> str:
        return f" {self.word} ".join(f"({part.describe()})" for part in self.of.values())


class AllOf(Joined):
    """Every part holds."""

    kind: Literal["all"] = "all"
    word = "and"


class AnyOf(Joined):
    """At least one part holds."""

    kind: Literal["any"] = "any"
    word = "or"


class Not(Combined):
    """The part does not hold."""

    kind: Literal["not"] = "not"
    of: CheckPart

    def parts(self) -> dict[str, RowCheck]:
        return {"of": self.of}

    def holds(self, scope: Scope) -> str:
        return f"NOT {part_verdict(self.of, scope)}"

    def expectation(self) -> str:
        return f"not ({self.of.describe()})"


class When(Combined):
    """Where `when` holds so does `then`; where it does not, `otherwise` does."""

    kind: Literal["when"] = "when"
    when: CheckPart
    then: CheckPart
    otherwise: CheckPart | None = None

    def parts(self) -> dict[str, RowCheck]:
        branches = {"when": self.when, "then": self.then, "otherwise": self.otherwise}
        return {name: part for name, part in branches.items() if part}

    def holds(self, scope: Scope) -> str:
        otherwise = part_verdict(self.otherwise, scope) if self.otherwise else "true"
        then = part_verdict(self.then, scope)
        return f"CASE {part_verdict(self.when, scope)} WHEN true THEN {then} WHEN false THEN {otherwise} END"

    def part_failures(self, scope: Scope) -> dict[str, str]:
        failures = super().part_failures(scope)
        unmet = failures.pop("when")
        taken = {"then": f"NOT ({unmet})", "otherwise": f"({unmet})"}
        return {branch: f"{taken[branch]} AND {failure}" for branch, failure in failures.items()}

    def expectation(self) -> str:
        otherwise = f", otherwise {self.otherwise.describe()}" if self.otherwise else ""
        return f"when {self.when.describe()}, then {self.then.describe()}{otherwise}"
