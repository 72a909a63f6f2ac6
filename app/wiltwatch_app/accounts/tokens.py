"""Random tokens. They have too much entropy to brute-force, so a fast hash suffices for storing them."""

import hashlib
import secrets


def generate_token() -> str:
    return secrets.token_urlsafe(32)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
