"""RoFormer, as bert4keras saves it."""
