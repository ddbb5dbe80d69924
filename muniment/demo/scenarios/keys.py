"""One API key, revoked so that the demo leaves no usable credential."""

from muniment import keys
from muniment.demo.client import ORG
from muniment.models.keys import Key

KEY_NAME = "demo web chat"


def run_scenario() -> None:
    if not Key.objects.filter(organization__slug=ORG, name=KEY_NAME).exists():
        key, _ = keys.create_key(by="demo-officer", org=ORG, name=KEY_NAME)
        keys.revoke_key(key, by="demo-officer")
