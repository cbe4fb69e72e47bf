"""Messages in the console's words. The API's name flags, fields and commands, where a page has controls."""

import re

_BY_CODE = {
    "malformed": "Something that was entered, or a part of the address, is missing or not valid. "
    "Correct it and try again.",
    "no-repository": "There is no such repository here. Pick one from the list of repositories.",
    "no-job": "There is no such job here. History lists those that have run.",
    "ref-exists": "A branch or tag of that name exists, and a restore never moves one. Enter another name.",
    "not-lost": "That has been restored already, or is gone for good.",
    "not-saved": "The last snapshot until that time has no branch or tag of that name, "
    "or an erase has removed it. Try an earlier time.",
    "no-snapshot": "The backup has nothing of that repository from that time or before.",
    "paused": "Restores are paused. An admin can resume them on the Queue page.",
    "bad-source": "That is not a clone or a bundle that can be read. Enter its whole path on this box.",
}
_HEADINGS = {
    403: "That is not for you to do",
    404: "There is nothing here",
    409: "That cannot be done just now",
    413: "That is too long",
    422: "The address is not right",
    429: "Too many requests at once",
    503: "The server cannot answer just now",
}

# A repository after a verb, as the shell would have it.
_REPO = r"(?: (?:'(?:[^']|'\"'\"')*'|REPO|\S*\.git|\S*/\S*\w))?"
_AGAIN = "and press Repair again"
# In order: the more particular first.
_CONTROLS = [
    (re.compile(pattern), words)
    for pattern, words in (
        (
            r"Run it again with --from CLONE, or with a bundle",
            f"Enter the path of a clone or a bundle, {_AGAIN}",
        ),
        (r"Run it again with --from (a clone .*? that has them)", rf"Enter the path of \1, {_AGAIN}"),
        (r"Try --from with (another clone, a bundle or a backup)", rf"Enter the path of \1, {_AGAIN}"),
        (r"add --from CLONE", "enter the path of a clone"),
        (rf"gclane repair{_REPO}(?: with)? --from (?:CLONE|a clone)", "“Repair” with the path of a clone"),
        (r"or --from (a clone(?: or a copy of the store)?)", r"or from \1 whose path is entered"),
        (rf"gclane repair{_REPO}(?: with)? --accept-loss", "“Accept the loss and repair”"),
        (rf"gclane repair{_REPO}", "“Repair”"),
        (rf"gclane check{_REPO}", "“Check”"),
        (rf"gclane gc{_REPO} --full", "“Full gc”"),
        (rf"gclane inspect{_REPO}", "“Inspect” on its page"),
        (
            rf"gclane restore{_REPO} --event \d+ brings back .*? lists all",
            "Open “Lost work” to see and restore them",
        ),
        (rf"gclane lost{_REPO} --accept", "“Accept the loss” on its page"),
        (rf"gclane lost(?! for){_REPO}", "“Lost work”"),
        (r"gclane space --delete [a-z-]+", "“Delete for good” on the Space page"),
        (r"gclane space(?! --)", "“Space”"),
        (r"gclane resume(?: --kind [a-z-]+)?", "“Resume” on the Queue page"),
        (r"See gclane status --job \S+\.", "History has the details."),
        (rf"gclane status{_REPO} says why", "A repository's page says why"),
        (r"gclane history --kind backup", "The Backups page"),
        (r"gclane backup verify", "“Verify” on the Backups page"),
        (rf"gclane backup restore{_REPO} brings", "“Bring back” on the Backups page brings"),
        (r"gclane backup(?! restore| list)", "“Back up now” on the Backups page"),
        (
            r"to delete them(?: now)?, run git reflog expire .* --force",
            "an admin can delete them sooner, with the commands that gclane inspect prints on the box",
        ),
        (r"\bRun “", "Press “"),
        (r"\brun “", "press “"),
        (r"\bruns “", "presses “"),
        (r" \((?:see gclane repos --json|on the command line, with --as)\)", ""),
        (r"or add --repo", "or name a repository"),
        (r"or --path", "or a path"),
        (r"\b(\d[\d,]*) refs\b", r"\1 branches and tags"),
        (r"refs/heads/", ""),
        (r"refs/tags/", "tag "),
    )
]


def for_a_page(code: str, detail: str) -> str:
    """The console's words for a refusal, or the API's if it has none of its own."""
    return _BY_CODE.get(code) or plain(detail)


def plain(message: str) -> str:
    """A message of a job or an alert, with the page's controls in place of commands that have one."""
    if message.startswith("to rewrite "):  # for a shell
        return message
    message = message.removeprefix("note: ")
    for pattern, words in _CONTROLS:
        message = pattern.sub(words, message)
    return message


def heading_for(status: int) -> str:
    return _HEADINGS.get(status, "Something went wrong")
