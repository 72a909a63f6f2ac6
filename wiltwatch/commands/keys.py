"""wiltwatch keys: create, list and revoke API keys."""

import sys
from typing import Annotated

import typer

from wiltwatch_app.core.roles import Role

commands = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@commands.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="The station or person that will use the key.")],
    role: Annotated[Role, typer.Option(help="What the key may do.")],
) -> None:
    """Print a new key. It is stored hashed, so it cannot be shown again."""
    from wiltwatch.startup import DATA_DIR_HINT, is_new_installation, open_context, read_settings
    from wiltwatch_app.accounts import keys

    if is_new_installation(settings := read_settings()):
        print(f"The key is for new data in {settings.data_dir}. {DATA_DIR_HINT}", file=sys.stderr)
    with open_context().database.open_transaction() as db:
        _, secret = keys.create_api_key(db, name, role)
    print(secret)


@commands.command("list")
def list_keys() -> None:
    """Show each key's id, first characters, role, state and name."""
    from wiltwatch.startup import open_existing_context
    from wiltwatch_app.accounts import keys

    with open_existing_context().database.open_read_session() as db:
        for key in keys.list_keys(db):
            state = "revoked" if key.revoked_at else "disabled" if key.account.disabled else "active"
            print(f"{key.id:>4}  {key.prefix}...  {key.account.role:<8}  {state:<8}  {key.account.name}")


@commands.command("revoke")
def revoke_key(key_id: Annotated[int, typer.Argument(min=1, max=10**9, help="From 'keys list'.")]) -> None:
    """Stop a key from working, at once."""
    from wiltwatch.startup import open_existing_context
    from wiltwatch_app.accounts import keys
    from wiltwatch_app.db.accounts import ApiKey
    from wiltwatch_app.db.database import get_row

    with open_existing_context().database.open_transaction() as db:
        keys.revoke_api_key(get_row(db, ApiKey, key_id))
