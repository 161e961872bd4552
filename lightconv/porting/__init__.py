"""From a graph to a PyTorch module's text and weights.

graph ─network→ its chosen part ─rewrites→ ─tracing→ statements ─classes, repeats→ ─text→ model.py
"""
