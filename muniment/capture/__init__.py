"""Records the calls that an application makes through a provider's own SDK."""

from muniment.capture.clients import wrap
from muniment.capture.conversations import Conversation, conversation

__all__ = ["Conversation", "conversation", "wrap"]
