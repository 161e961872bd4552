"""A model's network, whichever format holds it, and the questions that others ask of it.

A format translates its layers into `operations`, and hands them to the `builder`, which infers
their `shapes`. `lifting` then joins what a framework took apart. `readings` tells what each weight
is for, with the help of `flatten` and `cells`, and `listing` is what a user sees.
"""
