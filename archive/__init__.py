"""The lifecycle of records: payload objects, evidence, retention, holds, erasure and seals."""
