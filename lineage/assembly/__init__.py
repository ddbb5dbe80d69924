"""Builds each request from a thread's rows, for applications that store no history themselves."""
