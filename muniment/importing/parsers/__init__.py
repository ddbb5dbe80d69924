"""Parsers for the JSON layouts of a conversation, each detected by the key of its messages."""

from dataclasses import replace

from lineage.exceptions import InvalidRequest
from lineage.formats import Json
from muniment.importing.conversations import Conversation, ParseOptions, Rejection
from muniment.importing.parsers import chat, chatgpt, claude, sharegpt

PARSERS = {
    "mapping": chatgpt.parse_conversation,
    "chat_messages": claude.parse_conversation,
    "messages": chat.parse_conversation,
    "conversations": sharegpt.parse_conversation,
}


def parse_record(record: Json, location: str, options: ParseOptions) -> Conversation | Rejection:
    key = next((key for key in PARSERS if isinstance(record, dict) and key in record), None)
    if key is None:
        cause = f"It is not a conversation: it has none of {', '.join(PARSERS)}."
        return Rejection(location, cause)
    try:
        return replace(PARSERS[key](record, options), location=location)
    except InvalidRequest as error:
        return Rejection(location, str(error))
