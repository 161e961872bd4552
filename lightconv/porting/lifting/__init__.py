"""From TensorFlow's small operators to layers, for a port. Each step is exact, or does not apply.

Start at `steps.py`. What roles need as well, a product and its bias, is in `graph/lifting.py`.
"""
