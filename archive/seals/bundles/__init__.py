"""The format of an evidence bundle: a ZIP file that can be verified with only the public key.

The seals prove the records and, through their digests, the request and the reply. The manifest is
signed when the bundle is built. It covers the readable page, and shows that no file was removed.
"""

MANIFEST_FILENAME = "manifest.txt"
MANIFEST_HEADER = "Muniment evidence bundle 1\n"
PAGE_FILENAME = "evidence.html"

SEALED_DIGEST_FIELDS = {
    "request.json": ("input", "digest"),
    "response.json": ("outcome", "response_digest"),
    "replies.json": ("outcome", "replies_digest"),
}
"""By filename, the kind of record and the sealed field that holds the file's SHA-256."""
