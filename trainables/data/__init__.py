"""Reads data sets as they were downloaded, and keeps them in a form that loads fast."""
