"""Gather from the home and the source the facts that a plan depends on."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.lookups import lookups_fingerprint
from cityflow_dq.pipeline.plan import DayPlan, Facts, plan
from cityflow_dq.pipeline.upstream import held_back
from cityflow_dq.pipeline.used_lookups import used_lookups
from cityflow_dq.results import Day, Decision
from cityflow_dq.store.decisions import in_force


class Planner:
    """Plans from the ledgers that an inventory has at the moment of its making."""

    def __init__(self, inventory: Inventory, lookups: Mapping[str, LookupTable]) -> None:
        self.inventory, self.index, self.lookups = inventory, inventory.index, lookups
        self.contract = inventory.contract
        self.holdings = inventory.holdings()

    def known_days(self) -> list[Day]:
        return self.holdings.known_days(self.index.states())

    def plan(
        self,
        days: Collection[Day] | None = None,
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
        thorough: bool = False,
    ) -> list[DayPlan]:
        """Plan `days`, or every known day. `thorough` reads their files to find damage."""
        days = self.known_days() if days is None else days
        facts = self.facts(days, thorough=thorough)
        plans = plan(facts, days, assets, force=force)
        # Only the days that are due are worth the look at their upstream datasets.
        if held := held_back(self.inventory, [each for each in plans if each.needs_build]):
            return plan(replace(facts, held_back=held), days, assets, force=force)
        return plans

    def facts(self, days: Collection[Day], *, thorough: bool = False) -> Facts:
        index, contract, lookups = self.index, self.holdings.contract, lookups_fingerprint(self.lookups)
        states = index.states(days)
        doubtful = [
            state
            for state in states.values()
            if state.used_lookups
            and state.inputs.lookups != lookups
            and state.inputs.contract == contract.fingerprint
        ]
        used = used_lookups(contract, index, self.lookups, doubtful)
        others = index.states().values() if any(state.blocked_by for state in states.values()) else ()
        return Facts(
            self.holdings,
            states,
            contract.now().date(),
            lookups,
            same_lookup_rows={state.day for state in doubtful if used.get(state.day) == state.used_lookups},
            decisions=self._decisions,
            damage={day: index.damage(state, thorough=thorough) for day, state in states.items()},
            last_republished=max((state.changed_at for state in others if state.republished), default=None),
        )

    @cached_property
    def _decisions(self) -> dict[Day, list[Decision]]:
        return in_force(self.index.home)
