import pytest

from gclane.auth.tokens import CODE_SECONDS, Tokens
from gclane.db.sqlite import SqliteDatabase
from gclane.util.errors import NotFound, Refused, Unauthenticated


@pytest.fixture
def now():
    return [1000.0]


@pytest.fixture
def tokens(now, tmp_path):
    database = SqliteDatabase(tmp_path / "state.db")
    yield Tokens(database, lambda: now[0])
    database.close()


def test_no_secret_is_stored(tokens, tmp_path):
    issued = tokens.create("alice")
    session = tokens.open_session(issued.secret)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert issued.id.encode() in stored
    assert issued.secret.encode() not in stored and session.encode() not in stored


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_session_ends_with_its_token(tokens, now, ending):
    issued = tokens.create("alice", lifetime=60)
    session = tokens.open_session(issued.secret)
    assert tokens.caller(issued.secret).account == tokens.caller(session, "session").account == "alice"
    if ending == "revoked":
        tokens.revoke(issued.id)
    else:
        now[0] += 61
    for secret, kind in ((issued.secret, "token"), (session, "session")):
        with pytest.raises(Unauthenticated):
            tokens.caller(secret, kind)


def test_a_sign_in_code_opens_one_session_and_is_no_token(tokens, now):
    code, late = tokens.sign_in_code(), tokens.sign_in_code()
    with pytest.raises(Unauthenticated):
        tokens.caller(code)
    session = tokens.open_session(code)
    assert tokens.caller(session, "session").is_admin
    (listed,) = tokens.all()
    tokens.revoke(listed.id)
    with pytest.raises(Unauthenticated):
        tokens.caller(session, "session")
    with pytest.raises(Unauthenticated):
        tokens.open_session(code)
    now[0] += CODE_SECONDS + 1
    with pytest.raises(Unauthenticated):
        tokens.open_session(late)


@pytest.mark.parametrize("account", ["", ".", "..", "alice/app", "a\nb"])
def test_an_account_is_one_folder(tokens, account):
    with pytest.raises(Refused, match="first-level folder"):
        tokens.create(account)


def test_revoking_an_unknown_token_says_so(tokens):
    with pytest.raises(NotFound):
        tokens.revoke("nothing")
