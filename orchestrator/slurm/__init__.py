"""Holds a Ray cluster in SLURM jobs."""
