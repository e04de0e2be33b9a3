"""From a server's report of a fault to an error that names the cause and the fix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from msgflux.models._errors import ContextOverflowError, ErrorReport, ModelError
from msgflux.values.internal import Secret, without_secrets

_LONGEST_QUOTE = 500


@dataclass(frozen=True)
class Refusals:
    """Words the errors of one model.

    Attributes:
        subject: Names the model, at the start of a sentence.
        key: What no message may quote.
        if_unauthorised: The fix for a 401 or a 403.
        if_not_found: The fix for a 404 or a 405.
    """

    subject: str
    key: Secret
    if_unauthorised: str
    if_not_found: str

    def error(
        self, report: ErrorReport, status: int | None, headers: Mapping[str, str] | None = None
    ) -> ModelError:
        """The error for a report. An `x-should-retry` among the headers decides on a retry."""
        code = report.code and self.quote(report.code)
        # With a 401, servers quote the key in part, which no search for the whole would find.
        reason = "" if status == 401 else self.quote(report.text)
        reason = f": {reason.rstrip('.')}." if reason else "."
        if report.is_overflow(status):
            return ContextOverflowError(
                f"{self.subject} cannot fit the input in its context{reason} Send less text, "
                "ask for fewer output tokens, or use a model with a larger context.",
                status=status,
                code=code,
            )
        hint = httpx.Headers(list((headers or {}).items()), "utf-8").get("x-should-retry")
        transient = hint == "true" if hint in ("true", "false") else report.is_transient(status)
        title = f"{status} {httpx.codes.get_reason_phrase(status)}" if status else "an error"
        advice = self._advice(report, status, transient)
        return ModelError(
            f"{self.subject} answered with {title.strip()}{reason} {advice}",
            status=status,
            code=code,
            retryable=transient,
        )

    def _advice(self, report: ErrorReport, status: int | None, transient: bool) -> str:
        if report.is_out_of_credit(status):
            return "Add credit to the account, or raise its spending limit."
        if report.is_bad_generation():
            return "Simplify the tools or the output's schema, or use another model."
        if status in (401, 403):
            return self.if_unauthorised
        if status in (404, 405):
            return self.if_not_found
        if status == 429:
            return "Check your quota, or send less with nn.Limit."
        if transient or status is None or status >= 500:
            return "Try later, or add another model with nn.Fallback."
        return "Check the input and the model's settings."

    def quote(self, text: str) -> str:
        """The server's words, on one short line and without the key."""
        text = without_secrets(text)
        if self.key.text:  # a short key is not redacted above
            text = re.sub(rf"(?<!\w){re.escape(self.key.text)}(?!\w)", "[redacted]", text)
        text = " ".join(text.split(maxsplit=_LONGEST_QUOTE))
        shown = "".join(filter(str.isprintable, text[:_LONGEST_QUOTE]))
        return f"{shown}…" if len(text) > _LONGEST_QUOTE else shown
