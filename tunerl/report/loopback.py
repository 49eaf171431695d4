"""Restricts the dashboard's servers to this machine."""

import re

ADDRESS = "127.0.0.1"
REFUSAL = "This page is served to localhost only. From another machine, forward its port with ssh -L."


def is_local(host_header: str | None) -> bool:
    """Whether a request's Host header names localhost.

    This stops DNS rebinding: a web page can point its own name at loopback, and so read a server that answers to any
    name. Any port will do, as a forwarded port may have another number.
    """
    return bool(re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host_header or "", re.IGNORECASE))
