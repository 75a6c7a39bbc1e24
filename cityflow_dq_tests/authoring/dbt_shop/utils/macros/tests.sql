{% test expression_is_true(model, expression, column_name="") %}
select 1 from {{ model }} where ({{ column_name }} {{ expression }}) is false
{% endtest %}

{% test accepted_range(model, column_name, min_value, max_value, inclusive=true) %}
select 1 from {{ model }} where {{ column_name }} < {{ min_value }} or {{ column_name }} > {{ max_value }}
{% if not inclusive %} or {{ column_name }} in ({{ min_value }}, {{ max_value }}) {% endif %}
{% endtest %}

{% test unique_combination_of_columns(model, combination_of_columns) %}
select 1 from {{ model }} group by {{ combination_of_columns | join(", ") }} having count(*) > 1
{% endtest %}

{% test not_accepted_values(model, column_name, values) %}
select distinct {{ column_name }} from {{ model }} where list_contains({{ values }}, {{ column_name }})
{% endtest %}

{% test not_null_proportion(model, column_name, at_least) %}
select 1 from {{ model }} having avg(({{ column_name }} is not null)::int) < {{ at_least }}
{% endtest %}

{% test not_constant(model, column_name) %}
select 1 from {{ model }} having min({{ column_name }}) = max({{ column_name }})
{% endtest %}

{% test relationships_where(model, column_name, to, field, to_condition) %}
select 1 from {{ model }} as child anti join (from {{ to }} where {{ to_condition }}) as parent
on child.{{ column_name }} = parent.{{ field }} where child.{{ column_name }} is not null
{% endtest %}

{% test is_even(model, column_name) %}
select 1 from {{ model }} where {{ column_name }} % 2 = 1
{% endtest %}

{% test not_empty_string(model, column_name) %}
select 1 from {{ model }} where length(trim({{ column_name }})) = 0
{% endtest %}

{% test at_least_one(model, column_name) %}
select 1 from {{ model }} having bool_or({{ column_name }} is not null) is not true
{% endtest %}

{% test recency(model, field, datepart, interval, ignore_time_component=false) %}
select 1 from {{ model }} having max({{ field }}) + interval {{ interval }} {{ datepart }}
< {{ "current_date" if ignore_time_component else "now()" }}
{% endtest %}

{% test equal_rowcount(model, compare_model) %}
{{ config(fail_calc="sum(coalesce(diff_count, 0))") }}
select abs(count(*) - (select count(*) from {{ compare_model }})) as diff_count from {{ model }}
{% endtest %}
