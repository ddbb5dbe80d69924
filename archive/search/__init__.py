"""Finds a phrase in a call's input."""
