"""Signals about calls. Each is sent after its commit, and a receiver's exception is only logged."""

from django.dispatch import Signal

call_recorded = Signal()
"""Sent with `call_id` and `thread_id` when the input is durable and about to be sent."""

call_settled = Signal()
"""Sent with `call_id`, `thread_id` and `status` when the outcome is stored."""

evidence_failed = Signal()
"""Sent with `call_id`, `thread_id`, `stage` ("payload" or "settle"), `error` and `reply_stored`."""
