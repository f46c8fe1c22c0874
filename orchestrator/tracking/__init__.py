"""Keeps MLflow equal to the journal, away from the training path."""
