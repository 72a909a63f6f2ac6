"""wiltwatch password: reset an account's password, such as a locked-out admin's."""

from typing import Annotated

import typer

from wiltwatch_app.core.errors import NotFoundError


def reset_password(
    name: Annotated[str, typer.Argument(help="The name that the person signs in with.")],
) -> None:
    """Set a new password for an account. That signs it out everywhere."""
    from wiltwatch.startup import open_existing_context
    from wiltwatch_app.accounts import users

    database = open_existing_context().database
    with database.open_read_session() as db:
        account = users.find_account(db, name)
        if account is None:
            account_names = ", ".join(
                candidate.name for candidate in users.list_accounts(db) if candidate.has_password
            )
            raise NotFoundError(
                f"There is no account named {name}. These can sign in: {account_names or 'none'}."
            )
    new_password = typer.prompt("New password", hide_input=True, confirmation_prompt=True)
    with database.open_transaction() as db:
        db.add(account)
        users.set_password(db, account, new_password)
    print(f"{account.name} has a new password.")
