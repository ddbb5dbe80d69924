"""The demo's scenarios. Each module has an idempotent `run_scenario` function."""
