"""Baselines, explanations, back-tests, alerts and the health report."""
