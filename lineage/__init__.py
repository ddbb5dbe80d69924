"""The records of conversations and calls: their models, rules, recording and reconstruction."""
