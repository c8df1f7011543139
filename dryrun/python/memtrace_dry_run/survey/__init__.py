"""Watches the unchanged job under `memtrace fit`, and notes what the remedies must know of it.

The notes are plain values. None may keep a frame, a tensor or a module alive.
"""
