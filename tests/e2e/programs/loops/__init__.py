"""Loops of many shapes, healthy and not. test_loops.py holds what each must report."""
