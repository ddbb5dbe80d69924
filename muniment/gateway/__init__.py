"""A recording gateway, for applications in any language that change their SDK's base URL.

`relay` handles a request. `asgi` serves it directly, and `views` serves it through Django.
"""
