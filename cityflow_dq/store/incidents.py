"""The view `incidents`. Its SQL is the one definition of an incident, which the report and alerts read too."""

from cityflow_dq.store.acks import acks_folder
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Catalog
from cityflow_dq.store.view_sql import json_files, present_name, struct_type

WORSE_FACTOR = 2
WORSE_ROWS = 10  # so that one failing row becoming two wakes nobody

_BUILD = {"day": "DATE", "build_id": "VARCHAR", "checked_at": "TIMESTAMP"}
_STATE = _BUILD | {"rollback": struct_type({"at": "TIMESTAMP", "withdrawn": "BOOLEAN"})}
_RESULT = {
    **dict.fromkeys(("name", "status", "unit", "message"), "VARCHAR"),
    **dict.fromkeys(("share", "value", "expected"), "DOUBLE"),
    "failing_rows": "BIGINT",
    "findings": struct_type({"column": "VARCHAR"}) + "[]",
}
_ACK = {
    **dict.fromkeys(("name", "severity", "reason", "by"), "VARCHAR"),
    **dict.fromkeys(("first_day", "last_day", "until"), "DATE"),
    "size": "DOUBLE",
    "failing_rows": "BIGINT",
    "columns": "VARCHAR[]",
    "at": "TIMESTAMP",
    "expected": "BOOLEAN",
}


def incidents_view(home: Home, catalog: Catalog) -> str:
    """Make a row for each run of days on which a check warned or failed.

    Days on which the check was not evaluated do not break a run. A day that was put right afterwards stays
    in its incident, and ends it.
    """
    pattern = "day=*/*.json" if catalog.time_column else "*.json"
    reports = json_files(home.history, pattern, _BUILD | {"results": f"{struct_type(_RESULT)}[]"})
    months = json_files(home.state / "days", "*.json", {"days": f"{struct_type(_STATE)}[]"})
    acks = json_files(acks_folder(home), "*.json", _ACK)
    return f"""
    WITH results AS (
        SELECT report.day, report.checked_at, result, {present_name("result.name", catalog)} AS name,
            result.status IN ('warn', 'fail') AS wrong, result.status <> 'not_evaluated' AS judged,
            NOT coalesce(state.rollback.withdrawn, false) AND (report.build_id = state.build_id
                OR report.checked_at > coalesce(state.rollback."at", state.checked_at)) AS in_service,
            state.rollback IS NOT NULL AND NOT in_service AS rolled_back
        FROM (SELECT day, build_id, checked_at, unnest(results) AS result FROM {reports}) AS report
        JOIN (SELECT unnest(days) AS state FROM {months}) ON report.day IS NOT DISTINCT FROM state.day
    ), by_day AS (
        SELECT name, day, bool_or(wrong) AS went_wrong,
            bool_or(in_service)
                AND first(wrong ORDER BY rolled_back, judged DESC, in_service DESC, checked_at DESC) AS is_wrong,
            first(result ORDER BY wrong DESC, in_service DESC, checked_at DESC) AS result,
            max(checked_at) AS checked_at, max(checked_at) FILTER (judged AND NOT wrong) AS passed_at
        FROM results GROUP BY name, day HAVING bool_or(judged)
    ), marked AS (
        SELECT *, is_wrong AND lead(name) OVER days IS NULL AS goes_on,
            NOT coalesce(lag(is_wrong) OVER days OR (lag(went_wrong) OVER days AND NOT is_wrong), false) AS starts,
            result.unit = 'days' AND result.value - result.expected IS NOT NULL AS against_history
        FROM by_day WINDOW days AS (PARTITION BY name ORDER BY day)
    ), runs AS (
        SELECT name, min(day) AS first_day, max(day) AS last_day, count(*) AS days, bool_or(goes_on) AS goes_on,
            CASE WHEN bool_or(result.status = 'fail') THEN 'fail' ELSE 'warn' END AS severity,
            count(*) FILTER (is_wrong AND result.status = 'fail') AS failing_days,
            first(result.message ORDER BY day DESC) AS message,
            max(CASE WHEN against_history THEN abs(result.value - result.expected)
                ELSE coalesce(result.share, 0) END) AS size,
            max(result.failing_rows) AS failing_rows, bool_or(against_history) AS against_history,
            list_sort(list_distinct(flatten(list(
                [finding."column" FOR finding IN coalesce(result.findings, [])])))) AS "columns",
            max(passed_at) AS passed_at, coalesce(max(day), max(checked_at)::DATE) AS last_seen
        FROM (SELECT *, sum(starts::INT) OVER (PARTITION BY name ORDER BY day) AS run FROM marked WHERE went_wrong)
        GROUP BY name, run
    )
    SELECT runs.name, runs.first_day, runs.last_day, days,
        CASE WHEN NOT goes_on THEN 'resolved'
            WHEN ack."at" IS NULL OR last_seen > ack.until OR passed_at > ack."at" THEN 'open'
            WHEN runs.severity = 'fail' AND ack.severity = 'warn' THEN 'open'
            WHEN len(list_distinct(runs."columns" || ack."columns")) > len(ack."columns") THEN 'open'
            WHEN ack.size > 0 AND runs.size >= {WORSE_FACTOR} * ack.size
                AND (against_history OR runs.failing_rows >= ack.failing_rows + {WORSE_ROWS}) THEN 'open'
            ELSE 'acknowledged' END AS status,
        runs.severity, failing_days, message, runs.size, runs.failing_rows, runs."columns",
        ack.reason, ack."by" AS acknowledged_by, ack."at" AS acknowledged_at, ack.until, ack.expected
    FROM runs LEFT JOIN {acks} AS ack ON {present_name("ack.name", catalog)} = runs.name
        AND coalesce(ack.first_day <= runs.last_day AND ack.last_day >= runs.first_day, true)
    QUALIFY row_number() OVER (PARTITION BY runs.name, runs.first_day ORDER BY ack."at" DESC) = 1
    ORDER BY runs.first_day, runs.name"""
