# Stands in for dbt_utils, which would have to be downloaded, with tests of the same names and meanings.
name: dbt_utils
