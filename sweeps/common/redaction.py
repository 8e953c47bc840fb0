"""Takes keys, tokens and passwords out of text before it is written to disk."""

import re
from collections.abc import Iterable, Mapping
from os.path import exists

MASK = "[redacted]"
MIN_SECRET_LENGTH = 8
"""A shorter value, such as `true`, would match ordinary text."""

_SECRET_VARIABLE = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|$)|(^|_)(PASS|PAT|AUTH)$", re.IGNORECASE
)
_ASSIGNED = r"""['"]?[ \t]{0,8}[=:][ \t]{0,8}['"]?"""
# Each pattern is a part that is kept, and the secret that follows it. Prefixes are those that issuers use.
_FORMS = [
    (r"\b", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    (r"\b", r"(?:hf|gh[pousr])_[A-Za-z0-9]{30,}"),
    (r"\b", r"(?:github_pat_|wandb_v1_|glpat-|xox[abprs]-|sk-|AIza|ya29\.)[\w-]{20,}"),
    (r"(?<![\w-])", r"eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*"),
    (r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----", r"(?:[\w\s+/=\\]|-(?!-))+"),
    (r"://[^\s/:@]{0,200}:", r"[^\s/]{1,500}(?=@)"),
    (r"\b(?:Bearer|Basic) ", r"(?=[\w.~+/-]{0,200}[\d=])[\w.~+/=-]{12,}"),
    (rf"(?i:password|passwd){_ASSIGNED}", r"""[^\s'"]{4,}"""),
    # The length and the digit tell a credential from `key: conv1.weight` or `cls_token = self.embed(x)`.
    (
        rf"(?i:(?:api|access|secret|account|private)[_-]?key|token|secret|signature|\bsig){_ASSIGNED}",
        r"(?=[\w%.~+/=-]{0,200}\d)[\w%.~+/=-]{16,}",
    ),
]
_PATTERNS = [re.compile(f"({kept}){secret}", re.ASCII) for kept, secret in _FORMS]


def secret_values(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like a secret, line by line and longest first."""
    # A variable such as GOOGLE_APPLICATION_CREDENTIALS only says where the secret is.
    values = (
        value
        for name, value in environment.items()
        if _SECRET_VARIABLE.search(name) and not exists(value)  # noqa: PTH110  A long value makes Path raise.
    )
    lines = {line.strip() for value in values for line in value.splitlines()}
    return sorted((line for line in lines if len(line) >= MIN_SECRET_LENGTH), key=len, reverse=True)


def redacted(text: str, secrets: Iterable[str]) -> str:
    """`text` without these `secrets`, and without anything that has the usual form of a credential."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text
