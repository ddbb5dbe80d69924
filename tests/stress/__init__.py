"""Writers, editors, erasers, holds and upkeep, all at once and under seeded faults.

    python -m tests.stress --faults 1000 --seed 1

The seed fixes the faults and each worker's choices, but not how the system interleaves them.
"""
