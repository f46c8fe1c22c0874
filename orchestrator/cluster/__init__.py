"""Runs packs on Ray Tune."""
