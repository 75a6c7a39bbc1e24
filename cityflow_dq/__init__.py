"""CityFlow DQ: check every row, quarantine the bad ones, publish only what passed."""
