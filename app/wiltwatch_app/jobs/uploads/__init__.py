"""Resumable chunked uploads for unreliable connections, and creating jobs from them."""
