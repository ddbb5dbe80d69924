"""The Merkle tree and signed notes, against their specifications' test vectors."""

from base64 import b64decode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archive.seals import merkle
from archive.seals.signing import (
    InclusionProof,
    PublicKey,
    SigningKey,
    TreeHead,
    VerificationError,
    verify_note,
)

# The leaves of the reference tree in Certificate Transparency's test suites.
LEAVES = [
    "",
    "00",
    "10",
    "2021",
    "3031",
    "40414243",
    "5051525354555657",
    bytes(range(96, 112)).hex(),
]

# The worked example in the documentation of Go's golang.org/x/mod/sumdb/note.
GO_KEY = "PRIVATE+KEY+PeterNeumann+c74f20a3+AYEKFALVFGyNhPJEMzD1QIDr+Y7hfZx09iUvxdXHKDFz"
GO_PUBLIC = "PeterNeumann+c74f20a3+ARpc2QcUPDhMQegwxbzhKqiBfsVkmqq/LDE4izWy10TW"
GO_TEXT = (
    "If you think cryptography is the answer to your problem,\n"
    "then you don't know what your problem is.\n"
)
GO_SIGNATURE = (
    "x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXgKvqfqdngotpRZb6KE6RyyBwJnAM="
)


def build_tree(entries):
    """Return the tree, and a function that builds an audit path from the nodes of `append`."""
    tree = merkle.Tree()
    nodes = [tree.append(entry) for entry in entries]

    def get_audit_path(index):
        path = merkle.get_audit_subtrees(index, tree.size)
        return [merkle.compute_root([nodes[i][32 * h :][:32] for i, h in group]) for group in path]

    return tree, get_audit_path


def compute_reference_root(entries):
    if len(entries) <= 1:
        return sha256(b"".join(b"\0" + entry for entry in entries)).digest()
    split = max(2**n for n in range(20) if 2**n < len(entries))
    return sha256(
        b"\1" + compute_reference_root(entries[:split]) + compute_reference_root(entries[split:])
    ).digest()


def test_every_published_inclusion_case_gets_its_verdict(json_lines):
    cases = [case for case in json_lines("merkle_proofs.jsonl") if case["kind"] == "inclusion"]
    assert len(cases) == 98
    for case in cases:
        root, leaf = b64decode(case["root"] or ""), b64decode(case["leafHash"] or "")
        proof = [b64decode(node) for node in case["proof"] or []]
        verdict = merkle.verify_inclusion(root, case["treeSize"], case["leafIdx"], leaf, proof)
        assert verdict != case["wantErr"], case["desc"]


def test_roots_and_proofs_are_the_published_ones(json_lines):
    entries = [bytes.fromhex(leaf) for leaf in LEAVES]
    cases = [case for case in json_lines("merkle_proofs.jsonl") if case["desc"] == "happy path"]
    assert len(cases) == 10
    for case in cases:
        if case["kind"] == "inclusion":
            tree, get_audit_path = build_tree(entries[: case["treeSize"]])
            assert tree.root == b64decode(case["root"])
            assert get_audit_path(case["leafIdx"]) == [
                b64decode(node) for node in case["proof"] or []
            ]
        else:
            assert build_tree(entries[: case["size1"]])[0].root == b64decode(case["root1"])
            assert build_tree(entries[: case["size2"]])[0].root == b64decode(case["root2"])


@given(st.integers(0, 70))
def test_any_tree_has_the_root_of_the_definition_and_proves_each_leaf_at_its_index(size):
    entries = [b"%d" % n for n in range(size)]
    tree, get_audit_path = build_tree(entries)
    assert tree.root == compute_reference_root(entries)
    for index, entry in enumerate(entries):
        leaf = merkle.hash_leaf(entry)
        assert merkle.verify_inclusion(tree.root, size, index, leaf, get_audit_path(index))
        assert not merkle.verify_inclusion(tree.root, size, index + 1, leaf, get_audit_path(index))


def test_keys_and_notes_are_byte_for_byte_those_of_go():
    key = SigningKey.parse(GO_KEY)
    assert (key.serialized, str(key.public_key)) == (GO_KEY, GO_PUBLIC)
    assert key.sign(GO_TEXT) == f"{GO_TEXT}\n— PeterNeumann {GO_SIGNATURE}\n"
    assert verify_note(key.sign(GO_TEXT), [PublicKey.parse(GO_PUBLIC)]) == GO_TEXT
    assert GO_KEY[-20:] not in repr(key)


def test_a_signature_by_an_unknown_key_is_ignored_even_under_the_same_name():
    trusted_key, unknown_key = SigningKey.generate("log"), SigningKey.generate("log")
    note = trusted_key.sign("text\n") + unknown_key.sign("text\n").splitlines(keepends=True)[-1]
    assert verify_note(note, [trusted_key.public_key]) == "text\n"
    with pytest.raises(VerificationError, match="No trusted key"):
        verify_note(unknown_key.sign("text\n"), [trusted_key.public_key])


@given(st.data())
def test_no_change_to_a_proof_is_accepted(data):
    key = SigningKey.parse(GO_KEY)
    tree, get_audit_path = build_tree([b"a", b"b", b"c"])
    head = TreeHead("log", 3, tree.root)
    proof = InclusionProof(b"extra", 1, tuple(get_audit_path(1)), key.sign(head.text))
    serialized = str(proof)
    assert InclusionProof.parse(serialized).verify(b"b", [key.public_key]) == head

    offset = data.draw(st.integers(serialized.index("index"), len(serialized) - 1))
    changed = (
        serialized[:offset]
        + data.draw(st.sampled_from(["", "\0", "\n", "é", "*"]))
        + serialized[offset + 1 :]
    )
    if changed != serialized:
        with pytest.raises(VerificationError):
            InclusionProof.parse(changed).verify(b"b", [key.public_key])
