# A small dbt project with planted faults. test_convert_dbt.py says how its manifest and counts are renewed.
name: shop
profile: shop
flags: {send_anonymous_usage_stats: false}
