"""Refusals in the console's words. The API's name flags, fields and commands, which a page does not have."""

_BY_CODE = {
    "malformed": "Something that was entered, or a part of the address, is missing or too long. "
    "Correct it and try again.",
    "no-repository": "There is no such repository here. Pick one from the list of repositories.",
    "no-job": "There is no such job here. History lists those that have run.",
    "ref-exists": "A branch or tag of that name exists, and a restore never moves one. Enter another name.",
    "not-lost": "That has been restored already, or is gone for good.",
    "not-saved": "The last snapshot until that time has no branch or tag of that name. Try an earlier time.",
    "no-snapshot": "The backup has nothing of that repository from that time or before.",
    "paused": "Restores are paused. An admin can resume them on the Queue page.",
    "bad-source": "That is not a clone or a bundle that can be read. Enter its whole path on this box.",
}


def for_a_page(code: str, detail: str) -> str:
    """The console's words for a refusal, or the API's if it has none of its own."""
    return _BY_CODE.get(code, detail)
