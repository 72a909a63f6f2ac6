"""Users and their API keys."""

from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import AliasPath, BaseModel, ConfigDict, Field

from wiltwatch_app.accounts import keys, sessions, users
from wiltwatch_app.api.authentication import get_client_address, set_session_cookie
from wiltwatch_app.api.dependencies import Admin, ContextDep, Db, PathId, SignedIn
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.core.names import Text
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account, ApiKey
from wiltwatch_app.db.database import get_row

router = APIRouter(tags=["accounts"])


class Named(BaseModel):
    name: str = Field(examples=["ridge-station"])
    role: Role


class UserIn(Named):
    password: Text | None = Field(None, description="Without one, the account can only use keys.")


class UserChange(BaseModel):
    role: Role | None = None
    disabled: bool | None = None
    password: Text | None = None


class UserOut(Named):
    model_config = ConfigDict(from_attributes=True)

    id: int
    disabled: bool
    has_password: bool
    created_at: datetime


class PasswordChange(BaseModel):
    current: Text
    password: Text


class KeyOut(BaseModel):
    model_config = ConfigDict(from_attributes=True, validate_by_name=True)

    id: int
    account_id: int
    name: str = Field(validation_alias=AliasPath("account", "name"), examples=["ridge-station"])
    role: Role = Field(validation_alias=AliasPath("account", "role"))
    prefix: str = Field(description="The key's first characters.", examples=["ww_Xk3f9a"])
    created_at: datetime
    revoked_at: datetime | None


class NewKey(KeyOut):
    key: str = Field(description="Shown only this once.")


@router.get("/me")
def read_caller(caller: SignedIn) -> UserOut:
    return UserOut.model_validate(caller)


@router.post("/me/password", status_code=204)
def change_password(
    caller: SignedIn, body: PasswordChange, request: Request, response: Response, context: ContextDep
) -> None:
    """Signs the account out of every other browser."""
    token = sessions.change_password(
        context, caller, body.current, body.password, get_client_address(request)
    )
    set_session_cookie(request, response, token)


@router.get("/users")
def list_users(_caller: Admin, db: Db) -> Page[UserOut]:
    return Page(items=[UserOut.model_validate(account) for account in users.list_accounts(db)], next=None)


@router.post("/users", status_code=201)
def create_user(_caller: Admin, body: UserIn, db: Db) -> UserOut:
    return UserOut.model_validate(users.create_account(db, body.name, body.role, body.password))


@router.patch("/users/{user_id}", name="change_user")
def update_user(_caller: Admin, user_id: PathId, body: UserChange, db: Db) -> UserOut:
    """Disabling an account stops its keys and sessions at once, and keeps its verdicts."""
    account = get_row(db, Account, user_id)
    users.update_account(db, account, role=body.role, disabled=body.disabled, password=body.password)
    return UserOut.model_validate(account)


@router.get("/keys")
def list_keys(_caller: Admin, db: Db) -> Page[KeyOut]:
    return Page(items=[KeyOut.model_validate(key) for key in keys.list_keys(db)], next=None)


@router.post("/keys", status_code=201)
def create_key(_caller: Admin, body: Named, db: Db) -> NewKey:
    """Makes the account too, if there is none of that name."""
    key, secret = keys.create_api_key(db, body.name, body.role)
    return NewKey(key=secret, **vars(KeyOut.model_validate(key)))


@router.delete("/keys/{key_id}", status_code=204)
def revoke_key(_caller: Admin, key_id: PathId, db: Db) -> None:
    keys.revoke_api_key(get_row(db, ApiKey, key_id))
