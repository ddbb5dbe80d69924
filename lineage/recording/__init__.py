"""The only path that records calls: `writer.record_call` before, `writer.settle_call` after."""
