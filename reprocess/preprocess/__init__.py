"""Unpacking, downsampling, RFI mitigation and cut-outs."""
