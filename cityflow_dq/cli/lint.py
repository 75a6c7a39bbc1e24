"""`lint`: validate a contract or a project, and list what has changed."""

from collections import Counter
from pathlib import Path

from cityflow_dq.authoring.changes import CHANGE_KINDS
from cityflow_dq.authoring.lint import LintReport, lint, lint_project
from cityflow_dq.cli import output
from cityflow_dq.cli.formats import Level, Remark, Section, print_sections
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import Problem, UsageError
from cityflow_dq.pipeline.dataset import remembered, remembered_contract
from cityflow_dq.wording import counted

_STYLES = {"breaking": "bold red", "looser": "yellow", "stricter": "cyan", "harmless": "dim"}


def lint_and_show(options: Options, earlier: str | None, fail_on: str | None, format_: str) -> int:
    if fail_on and not earlier:
        raise UsageError("--fail-on judges the changes since an earlier version. Give that with --earlier.")
    reports = _reports(options, earlier)
    failing_kinds = CHANGE_KINDS[: CHANGE_KINDS.index(fail_on) + 1] if fail_on else ()
    summaries = {name: _summary(name, report, earlier, failing_kinds) for name, report in reports.items()}
    if format_ == "json":
        documents = {name: report.model_dump(mode="json") for name, report in reports.items()}
        output.print_json({"datasets": documents} if options.is_whole_project else documents.popitem()[1])
    elif format_ == "text":
        for name, report in reports.items():
            _show(report)
            output.say(summaries[name])
    else:
        sections = [
            Section(f"lint {name}", summaries[name], _remarks(report, failing_kinds))
            for name, report in reports.items()
        ]
        print_sections(sections, format_)
    if any(report.errors for report in reports.values()):
        return 2
    return int(any(change.kind in failing_kinds for report in reports.values() for change in report.changes))


def _reports(options: Options, earlier: str | None) -> dict[str, LintReport]:
    home = options.opened_home
    if options.project_file:
        if options.contract and not options.dataset_name:
            raise UsageError("A contract stands for one dataset of the project. Pick it with --dataset.")
        root = home if options.home else None
        return lint_project(options.project_file, root, earlier, options.dataset_name, options.contract)
    if options.dataset_name:
        raise UsageError("--dataset picks one dataset of a project. Give --project FILE too.")
    if not options.contract and (project := remembered(home).project):
        return lint_project(Path(project), home.parent, earlier, home.name)
    # A contract that was named is compared with a home only if that was named too.
    compared = home if home.exists and (options.home or not options.contract) else None
    contract = options.contract or remembered_contract(home)
    return {contract: lint(contract, home=compared, earlier=earlier)}


def _summary(name: str, report: LintReport, earlier: str | None, failing_kinds: tuple[str, ...]) -> str:
    if report.errors:
        return f"{name} has {counted(len(report.errors), 'error')}."
    summary = f"{name} is valid, with {counted(report.checks, 'check')}."
    if not earlier:
        return summary
    kinds = Counter(change.kind for change in report.changes)
    changes = f"Changes: {', '.join(f'{count} {kind}' for kind, count in kinds.items()) or 'none'}."
    if kinds.keys() & failing_kinds:
        return f"{name} fails --fail-on {failing_kinds[-1]}. {changes}"
    return f"{summary} {changes}"


def _show(report: LintReport) -> None:
    for label, style, problems in (("Error", "red", report.errors), ("Warning", "yellow", report.warnings)):
        for problem in problems:
            output.say(f"{label}: {problem}", style)
    for change in report.changes:
        place = f"{output.short_path(Path(change.file))}:{change.line}"
        output.say(f"{change.kind:8}  {place}: {change.key} {change.message}", _STYLES[change.kind])


def _remarks(report: LintReport, failing_kinds: tuple[str, ...]) -> list[Remark]:
    remarks = [_remark("error", problem) for problem in report.errors]
    remarks += [_remark("warning", problem) for problem in report.warnings]
    for change in report.changes:
        level: Level = "notice"
        if change.kind in failing_kinds:
            level = "error"
        elif change.kind in ("breaking", "looser"):
            level = "warning"
        place = Path(change.file), change.line
        remarks.append(Remark(level, change.kind, change.key, change.message, place))
    return remarks


def _remark(level: Level, problem: Problem) -> Remark:
    if not problem.file:
        return Remark(level, level, "contract", str(problem))
    place = problem.file, problem.line or 1
    message = ": ".join(filter(None, [problem.key, problem.message]))
    return Remark(level, level, f"{output.short_path(problem.file)}:{place[1]}", message, place)
