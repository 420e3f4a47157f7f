"""Sparse targets from a teacher, their loss and their store."""
