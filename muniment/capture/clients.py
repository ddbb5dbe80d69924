"""Gives an SDK client a recording proxy of its HTTP client.

This is the only module that uses private names of the SDKs (`_client`) and of httpx
(`_send_single_request`). tests/capture/test_library_internals.py checks both.
"""

import inspect
import sys
from functools import cache, partial
from typing import Any, cast

from lineage.exceptions import Error, InvalidRequest
from muniment.capture.recorder import Recorder

CLIENT_CLASS_NAMES = {
    "openai": ("OpenAI", "AsyncOpenAI"),
    "anthropic": ("Anthropic", "AsyncAnthropic"),
}


def wrap[Client](client: Client) -> Client:
    """Return a client of the same type whose model calls are recorded. `client` is not changed.

    The two share their connections, so closing one closes the other.
    """
    wrapped: Client = _copy_client(_get_sdk_name(client), client)
    return wrapped


def _get_sdk_name(client: object) -> str:
    for sdk_name, class_names in CLIENT_CLASS_NAMES.items():
        # The SDKs are optional, and one that has not been imported cannot have created `client`.
        sdk = sys.modules.get(sdk_name)
        if sdk and isinstance(client, tuple(getattr(sdk, name) for name in class_names)):
            return sdk_name
    raise InvalidRequest(
        f"A {type(client).__name__} cannot be wrapped. Pass an OpenAI or Anthropic client, sync or"
        " async, or use `muniment.record` around each call."
    )


def _copy_client(sdk_name: str, client: Any, /, **options: Any) -> Any:
    """Return a copy that records. So do its own copies, whatever HTTP client they are given."""
    copy = type(client).copy(client, **options)
    if not hasattr(copy._client, "_muniment_original"):
        copy._client = _create_proxy(sdk_name, copy._client)
    copy.copy = copy.with_options = partial(_copy_client, sdk_name, copy)
    return copy


def _create_proxy(sdk_name: str, http_client: Any) -> Any:
    """Return an object that shares the state of `http_client`, and sends through a `Recorder`."""
    method_name = _select_send_method(http_client)
    convert_error = _convert_to_anthropic_error if sdk_name == "anthropic" else None
    recorder = Recorder(getattr(http_client, method_name), convert_error)
    proxy: Any = object.__new__(_create_proxy_class(http_client.__class__, method_name))
    proxy.__dict__ = http_client.__dict__
    proxy._muniment_original = http_client
    is_async = inspect.iscoroutinefunction(getattr(http_client, "aclose", None))
    setattr(proxy, method_name, recorder.asend if is_async else recorder.send)
    return proxy


def _select_send_method(http_client: Any) -> str:
    """Return the name of the lowest method that every request of `http_client` passes through.

    `_send_single_request` gets a request after its hooks, and once for each redirect. A `send`
    that the application has overridden may never call it, so then `send` is intercepted instead.
    """
    owner = next(cls for cls in type(http_client).__mro__ if "send" in vars(cls))
    if not owner.__module__.startswith("httpx") or "send" in vars(http_client):
        return "send"
    return "_send_single_request" if hasattr(owner, "_send_single_request") else "send"


@cache
def _create_proxy_class(client_class: type, method_name: str) -> type:
    """Return a subclass with slots for the unshared attributes, and no finalizer of its own."""
    members = {"__slots__": ("_muniment_original", method_name), "__del__": lambda self: None}
    return type(client_class.__name__, (client_class,), members)


def _convert_to_anthropic_error(error: Error) -> Error:
    """Make `error` an `AnthropicError` too. That SDK retries any other as a connection failure."""
    return _create_anthropic_error_class(cast(type, type(error)))(*error.args)


@cache
def _create_anthropic_error_class(error_class: type[Error]) -> type[Error]:
    members = {
        "__module__": error_class.__module__,
        "__reduce__": lambda self: (error_class, self.args),
    }
    bases = (error_class, sys.modules["anthropic"].AnthropicError)
    return type(error_class.__name__, bases, members)
