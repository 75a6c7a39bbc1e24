"""Store in the days' states what a run learnt without building them."""

from collections.abc import Callable, Iterable

from cityflow_dq.pipeline.holdings import parts_fingerprint
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.used_lookups import used_lookups
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.records import DayState


def mark_days(
    workspace: Workspace, planner: Planner, is_overtaken: Callable[[DayState], bool], known: Iterable[DayPlan]
) -> None:
    """Mark each stored day: why it is stale, which parts hold it now, and which lookup rows it uses.

    A plan that is `known` is not made again, unless its day's state has been written since.
    """
    index = planner.index
    with workspace.commit() as commit:
        stored = {day: state for day, state in index.states().items() if not is_overtaken(state)}
        plans = [plan for plan in known if plan.state and plan.state is stored.get(plan.day)]
        plans += planner.plan(stored.keys() - {plan.day for plan in plans})
        marked = [_marked(plan, plan.state) for plan in plans if plan.state]
        # All at once, which costs far less than a query in each build.
        unknown = [state for state in marked if not (state.outdated or state.used_lookups)]
        used = used_lookups(planner.contract, index, planner.lookups, unknown)
        marked = [_with(state, used_lookups=used.get(state.day, state.used_lookups)) for state in marked]
        index.put_states(commit, [state for state in marked if state is not stored[state.day]])


def _marked(plan: DayPlan, state: DayState) -> DayState:
    if plan.reasons:
        return _with(state, outdated=plan.messages)
    # Accepted, so that its lookup rows need not be compared again.
    now = plan.fingerprints
    accepted = now if now and vars(now) != vars(state.inputs) else state.accepted
    sources = [ledger.name for ledger in plan.ledgers] or state.sources
    held = parts_fingerprint(plan.ledgers) if state.rollback and plan.ledgers else state.held_parts
    return _with(state, outdated=[], sources=sources, accepted=accepted, held_parts=held)


def _with(state: DayState, **marks: object) -> DayState:
    """Give a copy with these marks, or the state itself if it has them."""
    return state if marks.items() <= vars(state).items() else state.model_copy(update=marks)
