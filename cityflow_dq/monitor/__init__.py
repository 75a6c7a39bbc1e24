"""Baselines, column monitors and explanations, over what earlier builds stored."""
