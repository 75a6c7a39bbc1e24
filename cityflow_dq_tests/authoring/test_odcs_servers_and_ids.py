"""Keys of ODCS 3.2 that are easy to lose."""

from cityflow_dq.authoring.convert.odcs_read import read_odcs


def test_a_servers_other_settings_are_listed(tmp_path):
    server = {"server": "old", "type": "s3", "location": "s3://lake/t/", "encoding": "ISO-8859-1"}
    document = {"schema": [{"name": "t", "properties": [{"name": "k"}]}], "servers": [server]}
    [table], _ = read_odcs(document, tmp_path)
    assert (table.place, "encoding" in str(table.left_out)) == ("s3://lake/t/", True)


def test_a_relationship_may_name_a_property_by_its_id(tmp_path):
    towns = {"name": "towns", "properties": [{"name": "code", "id": "town_code"}]}
    shops = {"name": "shops", "properties": [{"name": "town", "relationships": [{"to": "towns.town_code"}]}]}
    [_, table], _ = read_odcs({"schema": [towns, shops]}, tmp_path)
    assert table.checks["town_in_towns"]["references"] == ["code"]
