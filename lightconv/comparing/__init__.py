"""Where a PyTorch module parts from the source's network, and why. It needs PyTorch.

source, module ─recording→ two tapes ─layers, pairing→ pairs ─lockstep→ ─within, between→ causes
"""
