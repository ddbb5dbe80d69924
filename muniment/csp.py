"""The Content-Security-Policy of the API and the standalone server, in `SECURE_CSP`'s format."""

from django.utils.csp import CSP

# A page may load resources only from its own origin, and may have no inline script or style.
CONTENT_SECURITY_POLICY: dict[str, list[str]] = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "object-src": [CSP.NONE],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}
