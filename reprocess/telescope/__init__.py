"""Receivers, beam patterns, gains, digitisers and filters."""
