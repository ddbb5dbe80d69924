"""Sample data for `muniment serve --demo`: a fictional shop's support conversations.

The data is written through the same recording path as real calls.
"""

from lineage.conf import get_setting
from lineage.exceptions import InvalidRequest
from lineage.models import Organization, Tier
from muniment.demo.scenarios import compliance, conversations, dispute, keys, replay, seals, traffic

SCENARIOS = (traffic, conversations, dispute, keys, replay, compliance, seals)
"""In the order that they run. `seals` is last, so that it seals what the others recorded."""

GETTING_STARTED_HINT = (
    f"Try this: search for {dispute.THREAD}, and ask whether the reply that offers €64.00"
    " was shown 82.40."
)


def create_demo_data() -> None:
    """Create any demo data that is missing. Erased data is not recreated."""
    organization = Organization.objects.filter(slug=Organization.DEFAULT).first()
    if (organization.tier if organization else get_setting("TIER")) == Tier.FINGERPRINT:
        raise InvalidRequest("The demo needs a tier that keeps text, not the fingerprint tier.")
    seals.seal_existing_records()
    for scenario in SCENARIOS:
        scenario.run_scenario()
