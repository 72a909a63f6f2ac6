"""Authentication and authorization: accounts, API keys and browser sessions."""
