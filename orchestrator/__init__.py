"""Runs sweeps. `orchestrator.api` is the Python interface."""
