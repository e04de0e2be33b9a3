"""The names under which services, SDKs, env files and connection strings hold credentials."""

import functools
import re


def _either(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# Most names that end in `key` or `pass` are ordinary, so the secret ones are listed.
_KEYS = _either("""
    access account admin api app application auth client consumer decryption deploy developer
    encryption environment fernet functions hmac ingest ingestion integration jwt licence license
    master priv private role sas sdk secret security server service session shared signing ssh ssl
    subscription tls webhook write
    algolia anthropic aws azure azurestorage cohere cosmos datadog deepl deepseek fastly gemini
    google groq mailgun maps mistral openai openrouter pinecone resend sendgrid speech stripe
    stripelive supabase tavily twilio
""")
_PASSES = _either("""
    admin api app auth bind database db default elastic ftp http imap key ldap login mail master
    mongo mqtt mysql pg postgres proxy rabbitmq redis root smtp sql ssh store user
""")
_ENDINGS = _either(f"""
    authorization authentication bearer cookies? credentials? creds jwt passcode passphrase passwd
    passwords? pwd secrets? apikeys secretid secretstring secretkeybase clientassertion codeverifier
    sharedaccesssignature clientkeydata facebookpagetoken fbpagetoken {_KEYS}key {_PASSES}p(?:ass|w)
    (?:basic|cli|digest|http|npm|proxy|redis|registry)auth (?:ado|azure|devops|gh|github|gitlab)pat
    authheader (?:access|auth|bearer|refresh)tokens
""")
# What may follow the name proper, as in `API_KEY_2` and `password_confirmation`.
_VARIANT = _either("""
    b64 backup base64 confirm confirmation dev hash header json live new old pem plain primary prod
    production readonly sandbox secondary staging test value
""")
_SECRET = re.compile(rf"{_ENDINGS}{_VARIANT}?\d*$|^(?:auth|token|t?otp)$")

# Any service may have its token, so here the ordinary ones are listed: cursors, tokenizers'
# symbols, and measures. They count only as whole words, since SPLUNK_TOKEN is no `unk_token`.
_TOKEN = re.compile(rf".token{_VARIANT}?\d*$")
_ORDINARY = _either("""
    after before cancel cancellation change clientrequest client_request continuation continue
    cursor delta forward backward idempotence idempotency iterator marker next page pagination
    offset paging prev previous progress resume resumption scroll sequence since skip starting sync
    until (?:next|prev|previous)_?(?:batch|link|query|results?|shard)
    completion prompt total (?:max|min|num)_?(?:input|new|output)
    blank bos cls decoder delimiter end eod eog eol eom eos eot first image last mask max min num
    oov pad padding per prefix sep separator sos special start stop suffix unk unknown
""")
_ORDINARY_TOKEN = re.compile(rf"(?:^|_)(?:{_ORDINARY}_?)+token")

# An API may call its header anything, and a header seldom has these words for another reason.
_HYPHENATED = re.compile(r"\w+(?:-\w+)+")
_HEADER = re.compile(r"[xX]-[\w-]+|[A-Z]\w*(?:-[A-Z\d]\w*)+")
_HEADER_WORDS = _either("auth key secret session sig signature token_id")
_ENDS_AS_SECRET = re.compile(rf"_{_HEADER_WORDS}$")
_HAS_SECRET_WORD = re.compile(rf"(?:^|_){_HEADER_WORDS}(?:_|$)|key$")
_ORDINARY_KEYS = _either(
    "cache data foreign idempotency object partition primary public routing sort surrogate"
)
_ORDINARY_HEADER = re.compile(rf"{_ORDINARY_KEYS}_?key")

_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")


@functools.lru_cache(maxsize=4096)
def normal(name: str) -> str:
    """The name in lower case and without punctuation."""
    return _BETWEEN_WORDS.sub("", name).lower()


@functools.lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    if _SECRET.search(letters := normal(name)):
        return True
    words = _BETWEEN_WORDS.sub("_", name).lower()
    if _TOKEN.search(letters):
        return not _ORDINARY_TOKEN.search(words)
    if not _HYPHENATED.fullmatch(name) or _ORDINARY_HEADER.search(words):
        return False
    return bool((_HAS_SECRET_WORD if _HEADER.fullmatch(name) else _ENDS_AS_SECRET).search(words))
