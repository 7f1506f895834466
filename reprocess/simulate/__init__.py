"""Simulated bursts, RFI and noise, for injection, training, the demo and the tests."""
