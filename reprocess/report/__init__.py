"""Plots, the static report and review in the browser."""
