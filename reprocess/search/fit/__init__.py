"""The pulse model and its fitter."""
