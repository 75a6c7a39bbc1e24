# yaml-language-server: $schema=../cityflow_dq/contract/contract.schema.json
# Locates the outliers in Anderson's iris measurements, repairs those cells, and checks again:
#
#   cityflow-dq run --contract examples/iris.yaml --source iris_with_outliers.csv --home iris
#   cityflow-dq sql "FROM repairs" --home iris
#
# It has no time column, so it is a single table.
rows: flowers

columns:
  index: integer
  Sepal.Length: number
  Sepal.Width: number
  Petal.Length: number
  Petal.Width: number
  Species: text

checks:
  index_is_unique: {kind: unique, column: index}
  known_species: {kind: accepted_values, column: Species, values: [setosa, versicolor, virginica]}
  sepal_length_not_null: {kind: not_null, column: Sepal.Length}
  sepal_width_is_usual:
    kind: outlier
    column: Sepal.Width
    deviations: 3
    repair: median  # of the values that pass
