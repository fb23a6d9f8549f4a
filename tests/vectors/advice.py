import re


def advised_keys(refusal):
    """The keys that a refusal's message offers."""
    return re.findall(r'key="(.*?)"', str(refusal.value))
