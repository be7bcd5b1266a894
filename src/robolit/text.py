"""Users' text, made safe to show."""

JOINERS = "\u200c\u200d"  # Invisible, but part of Persian words and of emoji.


def printable(text: str) -> str:
    """On one line, and without the characters that steer a terminal."""
    return "".join(character if character.isprintable() or character in JOINERS else " " for character in text)


def printable_lines(text: str) -> str:
    """As `printable`, with its line breaks kept."""
    return "\n".join(map(printable, text.split("\n")))


def spelling(name: str) -> str:
    """What two ways of writing one name have in common."""
    return name.casefold().replace("_", " ").rstrip(".")


def chart_text(words: str) -> str:
    """matplotlib would take what lies between two dollar signs for a formula."""
    return printable(words).replace("$", r"\$")
