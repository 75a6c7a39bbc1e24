"""Take a column that has become `sensitive` out of the evidence and the profiles that are already stored."""

from datetime import UTC, datetime

from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import sensitive_columns, with_aliases, without_sensitive
from cityflow_dq.results import Report
from cityflow_dq.store.builds import bare_profile, revise, rewrite_evidence
from cityflow_dq.store.evidence import verdicts_of
from cityflow_dq.store.ledgers import changing_memory
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import Change
from cityflow_dq.store.state import State
from cityflow_dq.store.workspace import Workspace


def hide_sensitive(dataset: Dataset, workspace: Workspace) -> None:
    """Do that for each column that the change log does not yet list as sensitive."""
    contract, home, sensitive = dataset.contract, dataset.home, sensitive_columns(dataset.contract)
    if sensitive == set(home.last_state.sensitive):
        return

    def decide(state: State) -> Change:
        change = Change(at=datetime.now(UTC), sensitive=sorted(sensitive))
        if not (new := sensitive - set(state.sensitive)):
            return change

        def hide(report: Report) -> Report:
            report.observations = with_aliases(report.observations, contract, new, state.salt)
            return without_sensitive(contract, report)

        rewrite_evidence(home, verdicts_of(state.with_history), hide)
        with changing_memory(home) as memory:
            for ledger in memory.ledgers.values():
                ledger.findings.hide(new)
        for stored in state.with_history:
            for build in stored.builds:
                if profile := bare_profile(home, build, workspace.folder, new, keep_other_text=True):
                    change.revised.append(revise(home, build, profile, build.files))
        return change

    with home.store.lock("revisions"):
        state = home.commit(decide)
    publish_files(home, also=state.partitions)
