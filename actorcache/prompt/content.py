"""What a skill's resource holds."""

from contextlib import suppress
from dataclasses import dataclass, field

MAX_BYTES = 1 << 20
UNKNOWN_TYPE = "application/octet-stream"


class SkillError(Exception):
    """A skill or a resource can't be read. The message is fit to show to a model."""


@dataclass(frozen=True)
class Text:
    text: str

    def as_text(self) -> str:
        return self.text

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def size_bytes(self) -> int:
        return len(self.text.encode(errors="surrogatepass"))


@dataclass(frozen=True)
class Binary:
    mime_type: str
    data: bytes = field(repr=False)

    def as_text(self) -> None:
        return None

    @property
    def is_binary(self) -> bool:
        return True

    @property
    def size_bytes(self) -> int:
        return len(self.data)


def decode(data: bytes, mime_type: str | None, charset: str | None = None) -> Text | Binary:
    """Text if the bytes are text, whatever their type: by its name, a `.ts` file is a video.

    A PDF is the exception, since it may be all ASCII and is still no use to a model.
    """
    if mime_type != "application/pdf":
        with suppress(UnicodeError, LookupError):
            if "\0" not in (text := data.decode(charset or "utf-8")):
                return Text(text)
    return Binary(mime_type or UNKNOWN_TYPE, data)


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise SkillError(f"the resource is over the limit of {max_bytes} bytes")
