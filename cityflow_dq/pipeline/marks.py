"""Store in the days' states what a run learnt without building them."""

from collections.abc import Callable

from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.used_lookups import used_lookups
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.records import DayState


def mark_days(workspace: Workspace, planner: Planner, is_overtaken: Callable[[DayState], bool]) -> None:
    """Mark each stored day: why it is stale, which parts hold it now, and which lookup rows it uses."""
    index = planner.index
    with workspace.commit() as commit:
        plans = planner.plan([day for day, state in index.states().items() if not is_overtaken(state)])
        states = [(plan.state, _marked(plan, plan.state)) for plan in plans if plan.state]
        # All at once, which costs far less than a query in each build.
        unknown = [state for _, state in states if not (state.outdated or state.used_lookups)]
        used = used_lookups(planner.contract, index, planner.lookups, unknown)
        for state in unknown:
            state.used_lookups = used.get(state.day, "")
        index.put_states(commit, [state for earlier, state in states if state != earlier])


def _marked(plan: DayPlan, state: DayState) -> DayState:
    marked = state.model_copy(update={"outdated": plan.messages})
    if not plan.reasons:
        marked.sources = [ledger.name for ledger in plan.ledgers] or state.sources
        if plan.fingerprints and plan.fingerprints != state.inputs:
            marked.accepted = plan.fingerprints  # so that its lookup rows need not be compared again
    return marked
