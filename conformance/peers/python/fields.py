"""Encrypts or decrypts a message's data with the Python SDK, and prints the result."""

from __future__ import annotations

import argparse
import base64
import json
import os

from babelqueue.gdpr import protect, unprotect
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


class NonceFirst:
    """The SDK leaves the cipher to its user. This one has the byte order that it documents."""

    def __init__(self, key: bytes) -> None:
        self.gcm = AESGCM(key)

    def encrypt(self, plaintext: bytes) -> str:
        nonce = os.urandom(NONCE_BYTES)
        return base64.b64encode(nonce + self.gcm.encrypt(nonce, plaintext, None)).decode()

    def decrypt(self, ciphertext: str) -> bytes:
        stored = base64.b64decode(ciphertext, validate=True)
        return self.gcm.decrypt(stored[:NONCE_BYTES], stored[NONCE_BYTES:], None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["encrypt", "decrypt"])
    parser.add_argument("key", type=base64.b64decode)
    parser.add_argument("schema", type=json.loads)
    parser.add_argument("data", type=json.loads)
    args = parser.parse_args()

    change = protect if args.command == "encrypt" else unprotect
    change(args.data, args.schema, NonceFirst(args.key))
    print(json.dumps(args.data))


if __name__ == "__main__":
    main()
