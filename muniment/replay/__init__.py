"""Sends recorded inputs to a candidate model or prompt, and compares the replies."""
