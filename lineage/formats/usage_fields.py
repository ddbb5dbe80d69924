"""The field names of token counts outside a response, such as in a provider's usage export."""

from collections.abc import Mapping

from lineage.formats.base import Usage

# The aliases of each `Usage` field, in order of precedence.
USAGE_FIELD_ALIASES = {
    "input_tokens": ("input_tokens", "prompt_tokens", "tokens_prompt"),
    "output_tokens": ("output_tokens", "completion_tokens", "tokens_completion"),
    "cache_read_tokens": (
        "cache_read_tokens",
        "cached_tokens",
        "input_cached_tokens",
        "cached_input_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_input_tokens",
    ),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation_input_tokens"),
}
# Where these Anthropic fields are present, `input_tokens` excludes cached tokens.
_ANTHROPIC_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")


def parse_usage_fields(counts: Mapping[str, int]) -> Usage:
    """Return the `Usage` for counts that are keyed by any of `USAGE_FIELD_ALIASES`."""
    usage = {
        field: next((counts[alias] for alias in aliases if alias in counts), None)
        for field, aliases in USAGE_FIELD_ALIASES.items()
    }
    if "input_tokens" in counts:
        cached_tokens = sum(counts.get(alias, 0) for alias in _ANTHROPIC_CACHE_FIELDS)
        usage["input_tokens"] = counts["input_tokens"] + cached_tokens
    return Usage(**usage)
