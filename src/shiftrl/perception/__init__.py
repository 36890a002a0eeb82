"""Observations to states."""
