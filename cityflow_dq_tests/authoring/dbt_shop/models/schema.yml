sources:
  - name: landing
    schema: main
    tables:
      - name: raw_customers
        columns:
          - name: country
            data_tests: [dbt_utils.not_empty_string]
          - name: last_order
            data_tests:
              - relationships: {arguments: {to: ref('orders'), field: id}}

seeds:
  - name: raw_orders
    columns:
      - {name: id, data_tests: [unique]}
      - {name: source_file, data_tests: [not_null]}

models:
  - name: customers
    description: Those who buy.
    columns:
      - {name: id, data_type: integer, data_tests: [unique, not_null]}
      - name: email
        data_type: varchar(80)
        data_tests:
          - not_null: {config: {where: is_active, severity: warn}}
          - unique: {config: {enabled: false}}
          - dbt_utils.not_null_proportion: {arguments: {at_least: 0.9}}
      - name: country
        data_tests:
          - accepted_values: {arguments: {values: [IE, "NO"]}, config: {warn_if: ">0", error_if: ">=3"}}
          - dbt_utils.not_constant
          - dbt_utils.at_least_one: {config: {where: "email like '%@nowhere'"}}
      - name: referred_by
        data_tests:
          - relationships: {arguments: {to: ref('customers'), field: id}, config: {where: "country != 'IE'"}}
      - name: last_order
        data_tests:
          - relationships: {arguments: {to: ref('orders'), field: id}}
      - name: is_active
        data_tests:
          - accepted_values: {arguments: {values: [true], quote: false}, config: {warn_if: ">1", severity: warn}}

  - name: orders
    data_tests:
      - dbt_utils.equal_rowcount: {arguments: {compare_model: ref('customers')}}
      - dbt_utils.recency: {arguments: {datepart: day, field: ordered_at, interval: 1}}
      - dbt_utils.recency:
          name: today_is_recent
          arguments: {datepart: day, field: current_date, interval: 0, ignore_time_component: true}
      - unique: {arguments: {column_name: "customer_id || '-' || status"}}
      - dbt_utils.unique_combination_of_columns: {arguments: {combination_of_columns: [customer_id, status]}}
      - dbt_utils.expression_is_true: {name: discount_fits, arguments: {expression: discount <= amount}}
      - dbt_utils.expression_is_true: {name: shipped_later, arguments: {expression: shipped_at >= ordered_at}}
    columns:
      - name: id
        data_tests:
          - unique: {config: {where: "ordered_at >= '2025-03-01'"}}
          - dbt_utils.is_even
      - name: customer_id
        data_tests:
          - not_null: {config: {error_if: ">5"}}
          - relationships: {arguments: {to: ref('customers'), field: id}}
          - dbt_utils.relationships_where:
              {name: of_active_customers, arguments: {to: ref('customers'), field: id, to_condition: "country = 'NO'"}}
      - name: status
        data_tests:
          - accepted_values: {arguments: {values: [paid, shipped]}}
          - accepted_values: {name: quote_is_doubled, arguments: {values: [paid, lost, "won''t"]}}
          - dbt_utils.not_accepted_values: {arguments: {values: [lost, test, void]}}
      - name: amount
        data_tests:
          - dbt_utils.accepted_range: {arguments: {min_value: 0, max_value: 100, inclusive: false}}

  - name: paid
    latest_version: 2
    columns:
      - {name: id, data_type: integer}
    versions: [{v: 1}, {v: 2, config: {alias: Paid Now}}]
